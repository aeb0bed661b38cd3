//! What a notifier was sent.

use serde_json::Value;

use super::{Running, Site, free_port, wait_for};

/// A file with one message in each line.
pub struct Inbox<'a> {
    site: &'a Site,
    name: &'a str,
}

impl Site {
    pub fn inbox<'a>(&'a self, name: &'a str) -> Inbox<'a> {
        Inbox { site: self, name }
    }

    /// Starts `inbox.py` on `host`, which fills the inbox `posted`. Also gives its URL.
    pub fn webhook(&self, host: &str) -> (Running, String) {
        let port = free_port();
        self.write("inbox.py", include_str!("../fixtures/servers/inbox.py"));
        let server = self.start(&format!("python3 inbox.py {host} {port}"));
        server.wait_for_log("listening");
        (server, format!("http://{host}:{port}/hook/s3cret-token"))
    }
}

impl Inbox<'_> {
    pub fn messages(&self) -> Vec<Value> {
        let text = self.site.read(self.name);
        text.lines().flat_map(serde_json::from_str).collect()
    }

    /// The entries of this `list`, in all messages, that are of `kind` and have `name` in theirs.
    pub fn entries(&self, list: &str, name: &str, kind: &str) -> Vec<Value> {
        let messages = self.messages();
        let all = messages.iter().flat_map(|it| it[list].as_array().unwrap());
        all.filter(|it| it["kind"] == kind && it["name"].as_str().unwrap().contains(name))
            .cloned()
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, list: &str, name: &str, kind: &str) -> Value {
        let what = format!("{name} ({kind}) among the {list}");
        wait_for(&what, || !self.entries(list, name, kind).is_empty());
        self.entries(list, name, kind).remove(0)
    }
}

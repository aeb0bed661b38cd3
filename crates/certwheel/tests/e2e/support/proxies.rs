//! Real proxies on loopback. Each wants the login `me` with the password `s3cret`.

use super::{Running, Site, free_port, wait_for};

impl Site {
    /// Tinyproxy, with its URL. It alone knows the names in `hosts`, a line of /etc/hosts.
    pub fn http_proxy(&self, hosts: &str) -> (Running, String) {
        let port = free_port();
        let config =
            format!("Port {port}\nListen 127.0.0.1\nBasicAuth me s3cret\nLogLevel Connect\n");
        self.write("tinyproxy.conf", config);
        let proxy = self.start_proxy("tinyproxy -d -c tinyproxy.conf", hosts, port);
        (proxy, format!("http://me:s3cret@127.0.0.1:{port}"))
    }

    /// MicroSocks, as [`Self::http_proxy`].
    pub fn socks_proxy(&self, hosts: &str) -> (Running, String) {
        let port = free_port();
        let line = format!("microsocks -i 127.0.0.1 -p {port} -u me -P s3cret");
        (
            self.start_proxy(&line, hosts, port),
            format!("socks5://me:s3cret@127.0.0.1:{port}"),
        )
    }

    fn start_proxy(&self, line: &str, hosts: &str, port: u16) -> Running {
        self.write("proxy-hosts", format!("{hosts}\n"));
        let proxy = self.start(&format!(
            "unshare --mount sh -c 'mount --bind proxy-hosts /etc/hosts && exec {line}'"
        ));
        wait_for(line, || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        proxy
    }
}

//! Users and groups. They come from /etc/passwd and /etc/group alone: glibc would load the
//! machine's NSS modules, and a static binary crashes on those of another version.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::str::FromStr;

use certwheel_core::Problem;
use certwheel_core::text::quote;

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";
const NAME: usize = 0;
const ID: usize = 2;
const HOME: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl Owner {
    /// What is not set fits any file.
    pub fn has(self, file: &Metadata) -> bool {
        self.user.is_none_or(|user| user == file.uid())
            && self.group.is_none_or(|group| group == file.gid())
    }
}

impl FromStr for Owner {
    type Err = Problem;

    /// `USER`, `USER:GROUP` or `:GROUP`, each a name or a number.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let (user, group) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let id =
            |name: &str, table: &str| (!name.is_empty()).then(|| look_up(name, table)).transpose();
        match (id(user, USERS)?, id(group, GROUPS)?) {
            (None, None) => Err(Problem::new(
                "the owner is empty",
                "write USER, USER:GROUP or :GROUP",
            )),
            (user, group) => Ok(Self { user, group }),
        }
    }
}

/// `$HOME`, or else this user's entry.
pub fn home() -> Option<PathBuf> {
    if let Some(home) = std::env::var_os("HOME").filter(|home| !home.is_empty()) {
        return Some(home.into());
    }
    let own: String = rustix::process::getuid().as_raw().to_string();
    field_of(USERS, (ID, &own), HOME).map(PathBuf::from)
}

fn look_up(name: &str, table: &str) -> Result<u32, Problem> {
    let listed = || field_of(table, (NAME, name), ID)?.parse().ok();
    let number: Option<u32> = name.parse().ok().filter(|id| *id != u32::MAX);
    number.or_else(listed).ok_or_else(|| {
        Problem::new(
            format!("{} is not in {table}", quote(name)),
            "check the spelling. One from a directory, such as LDAP or SSSD, needs its numeric id, which `id` and `getent` show",
        )
    })
}

/// The field `wanted` of the entry that has this value in this field.
fn field_of(table: &str, (field, value): (usize, &str), wanted: usize) -> Option<String> {
    let entries: String = String::from_utf8_lossy(&std::fs::read(table).ok()?).into_owned();
    let entry: &str = entries
        .lines()
        .find(|line| line.split(':').nth(field) == Some(value))?;
    entry.split(':').nth(wanted).map(Into::into)
}

//! File owners. Names come from /etc/passwd and /etc/group, which a static binary can also read.

use std::str::FromStr;

use certwheel_core::Problem;
use certwheel_core::text::quote;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl FromStr for Owner {
    type Err = Problem;

    /// `USER`, `USER:GROUP` or `:GROUP`, each a name or a number.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let (user, group) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let id =
            |name: &str, table: &str| (!name.is_empty()).then(|| look_up(name, table)).transpose();
        match (id(user, "/etc/passwd")?, id(group, "/etc/group")?) {
            (None, None) => Err(Problem::new(
                "the owner is empty",
                "write USER, USER:GROUP or :GROUP",
            )),
            (user, group) => Ok(Self { user, group }),
        }
    }
}

fn look_up(name: &str, table: &str) -> Result<u32, Problem> {
    let listed = || {
        let entries = String::from_utf8_lossy(&std::fs::read(table).ok()?).into_owned();
        entries
            .lines()
            .find(|line| line.split(':').next() == Some(name))?
            .split(':')
            .nth(2)?
            .parse()
            .ok()
    };
    let number = name.parse().ok().filter(|id| *id != u32::MAX);
    number.or_else(listed).ok_or_else(|| {
        Problem::new(
            format!("{} is not in {table}", quote(name)),
            "check the spelling, or give the numeric id",
        )
    })
}

//! `spanstream users`: trust in those who answer.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::model::StoreFlags;
use super::tagging::print;
use crate::feedback::{Overrides, UserStatus, UserTrust};
use crate::learn::saved_users;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List each user's trust, the lowest first, as of the trainer's last checkpoint
    List {
        /// Print a line of JSON for each user
        #[arg(long)]
        json: bool,
    },
    /// Neither learn their answers nor show them as corrections. Nothing is erased
    SetAside(Names),
    /// Undo `set-aside` or `trust`, and take up their answers that a rollback has suspended
    Restore(Names),
    /// Learn their answers whatever the estimate, as for someone who reports only mistakes
    Trust(Names),
}

#[derive(clap::Args)]
struct Names {
    /// As in the answers' `user`; "" for the answers without one
    #[arg(value_name = "USER", required = true)]
    users: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let store = args.store.open()?;
    ensure!(!store.store().list("")?.is_empty(), "{store} is empty or missing, so it is no pipeline's model store");
    store.expect_existing()?;
    let (Names { users }, status) = match args.command {
        Command::List { json } => return list(&saved_users(&store)?, json),
        Command::SetAside(names) => (names, UserStatus::SetAside),
        Command::Restore(names) => (names, UserStatus::Estimated),
        Command::Trust(names) => (names, UserStatus::Trusted),
    };
    Overrides::write(&store, &users, status)?;
    let mut known = saved_users(&store)?;
    for user in users.iter().filter(|user| !known.contains_key(*user)) {
        tracing::warn!("the trainer has saved no answer of user {user:?}, so this holds for those to come");
    }
    known.retain(|name, _| users.contains(name));
    if known.is_empty() { Ok(()) } else { list(&known, false) }
}

fn list(users: &BTreeMap<String, UserTrust>, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        user: &'a str,
        #[serde(flatten)]
        trust: &'a UserTrust,
    }
    let mut users = Vec::from_iter(users.iter().map(|(user, trust)| Line { user, trust }));
    users.sort_by(|a, b| a.trust.trust.total_cmp(&b.trust.trust));
    let line = |one: &Line| if json { serde_json::to_string(one) } else { Ok(row(one.user, one.trust)) };
    let mut lines = users.iter().map(line).collect::<Result<Vec<_>, _>>()?;
    if lines.is_empty() {
        tracing::info!("the trainer has saved no answers");
    } else if !json {
        lines.insert(0, format!("{:24} trust  answers  admitted  suspended  agreement  notes", "user"));
    }
    print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}"))).map(drop)
}

fn row(name: &str, user: &UserTrust) -> String {
    let UserTrust { trust, answers, admitted, suspended, .. } = user;
    let name = if name.is_empty() { "\"\" (no user)".into() } else { super::inert(name) };
    let agreement = user.agreement.map_or("-".into(), |share| format!("{share:.2}"));
    let status = match user.status {
        UserStatus::SetAside => Some("set aside"),
        UserStatus::Trusted => Some("trusted by the operator"),
        UserStatus::Estimated => user.proven.then_some("proven"),
    };
    let notes = Vec::from_iter(status.into_iter().chain(user.reason)).join("; ");
    format!("{name:24} {trust:5.2} {answers:8} {admitted:9} {suspended:10} {agreement:>10}  {notes}")
}

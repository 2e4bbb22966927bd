//! The commands that show and change dynamic settings, quotas and tags.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;

use super::options::{Options, Outcome, explain};
use super::protocol::{
    ChangeTagRequest, DynamicSetting, ListDynamicSettingsRequest, ListDynamicSettingsResponse,
    ListQuotasRequest, ListTagsRequest, Quota, SetDynamicSettingsRequest, Tag,
    UnsetDynamicSettingsRequest,
};
use super::report::{size, titled};
use crate::config;
use crate::logging::one_line;

/// Stands for all tenants, or all users of one.
const ALL: &str = "*";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the settings that change without a restart, or change them
    Dynamic {
        #[command(subcommand)]
        action: Option<DynamicAction>,
        #[command(flatten)]
        options: Options,
    },
    /// List what the cluster, each tenant and each user stores and may store, or change a quota
    Quotas {
        #[command(subcommand)]
        action: Option<QuotaAction>,
        #[command(flatten)]
        options: Options,
    },
    /// List the workers' tags, or change them
    Tags {
        #[command(subcommand)]
        action: Option<TagAction>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Subcommand)]
pub enum DynamicAction {
    /// Set values for the cluster, a tenant or a user
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = config::assignment)]
        values: Vec<(String, String)>,
        #[command(flatten)]
        level: Level,
    },
    /// Take values back, so that the file or a wider level decides
    Unset {
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        level: Level,
    },
}

#[derive(clap::Subcommand)]
pub enum QuotaAction {
    /// Limit what the cluster, a tenant or a user may store
    Set {
        /// Such as 500g, or 0 for no limit
        #[arg(long, value_name = "SIZE", required_unless_present = "files")]
        bytes: Option<String>,
        /// Or 0 for no limit
        #[arg(long, value_name = "N")]
        files: Option<u64>,
        #[command(flatten)]
        level: Level,
    },
    /// Take both limits back, so that the file or a wider level decides
    Unset(Level),
}

#[derive(clap::Subcommand)]
pub enum TagAction {
    /// Give a tag to workers
    Add {
        tag: String,
        /// An id from `croupier workers`, or a host for all of its workers
        #[arg(required = true, value_name = "WORKER")]
        members: Vec<String>,
    },
    /// Take a tag from workers
    Remove {
        tag: String,
        /// As `croupier tags` lists it
        #[arg(required_unless_present = "all", value_name = "WORKER")]
        members: Vec<String>,
        /// From all that have it
        #[arg(long, conflicts_with = "members")]
        all: bool,
    },
}

/// An empty name is refused, since an unset shell variable must not change the whole cluster.
#[derive(clap::Args)]
pub struct Level {
    /// For this tenant [default: the cluster]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// For this user of the tenant
    #[arg(long, requires = "tenant", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
}

impl Level {
    /// Those of its own limits on bytes and on files.
    fn quota_keys(&self) -> [String; 2] {
        let scope = match (&self.tenant, &self.user) {
            (None, _) => "cluster",
            (_, None) => "tenant",
            _ => "user",
        };
        ["diskBytesWritten", "diskFileCount"].map(|name| format!("celeborn.quota.{scope}.{name}"))
    }

    fn set(self, values: BTreeMap<String, String>, options: &Options) -> Outcome<ExitCode> {
        let request = SetDynamicSettingsRequest {
            tenant: self.tenant.unwrap_or_default(),
            user: self.user.unwrap_or_default(),
            values: values.into_iter().collect(),
        };
        let done = options.connect()?.control.set_dynamic_settings(request);
        options.print(&done.map_err(explain)?, |_| "Set.".to_owned())
    }

    fn unset(self, keys: Vec<String>, options: &Options) -> Outcome<ExitCode> {
        let request = UnsetDynamicSettingsRequest {
            tenant: self.tenant.unwrap_or_default(),
            user: self.user.unwrap_or_default(),
            keys,
        };
        let done = options.connect()?.control.unset_dynamic_settings(request);
        options.print(&done.map_err(explain)?, |_| "Unset.".to_owned())
    }
}

pub fn run(command: Command) -> Outcome<ExitCode> {
    match command {
        Command::Dynamic { action, options } => dynamic(action, &options),
        Command::Quotas { action, options } => quotas(action, &options),
        Command::Tags { action, options } => tags(action, &options),
    }
}

fn dynamic(action: Option<DynamicAction>, options: &Options) -> Outcome<ExitCode> {
    match action {
        None => {
            let control = options.connect()?.control;
            let list = control.list_dynamic_settings(ListDynamicSettingsRequest {});
            options.print(&list.map_err(explain)?, settings_text)
        }
        Some(DynamicAction::Set { values, level }) => {
            level.set(values.into_iter().collect(), options)
        }
        Some(DynamicAction::Unset { keys, level }) => level.unset(keys, options),
    }
}

fn quotas(action: Option<QuotaAction>, options: &Options) -> Outcome<ExitCode> {
    match action {
        None => {
            let list = options.connect()?.control.list_quotas(ListQuotasRequest {});
            options.print(&list.map_err(explain)?, |list| quotas_text(&list.quotas))
        }
        Some(QuotaAction::Set {
            bytes,
            files,
            level,
        }) => {
            let limits = [bytes, files.map(|count| count.to_string())];
            let pairs = level.quota_keys().into_iter().zip(limits);
            let values = pairs.filter_map(|(key, limit)| Some((key, limit?)));
            level.set(values.collect(), options)
        }
        Some(QuotaAction::Unset(level)) => {
            let keys = level.quota_keys().into();
            level.unset(keys, options)
        }
    }
}

/// A change lists its tag too, where a misspelt host shows as too few available workers.
fn tags(action: Option<TagAction>, options: &Options) -> Outcome<ExitCode> {
    let control = options.connect()?.control;
    let change = action.map(|action| match action {
        TagAction::Add { tag, members } => ChangeTagRequest {
            name: tag,
            add: members,
            ..Default::default()
        },
        TagAction::Remove { tag, members, all } => ChangeTagRequest {
            name: tag,
            remove: members,
            remove_all: all,
            ..Default::default()
        },
    });
    if let Some(change) = &change {
        control.change_tag(change.clone()).map_err(explain)?;
    }
    let mut list = control.list_tags(ListTagsRequest {}).map_err(explain)?;
    if let Some(change) = &change {
        list.tags.retain(|tag| tag.name == change.name);
    }
    options.print(&list, |list| match (&list.tags[..], &change) {
        ([], None) => "No tags.".to_owned(),
        ([], Some(change)) => format!("No worker has the tag {}.", one_line(&change.name)),
        (tags, _) => tags_text(tags),
    })
}

fn settings_text(list: &ListDynamicSettingsResponse) -> String {
    let row = |one: &DynamicSetting| {
        [
            or_all(&one.tenant),
            or_all(&one.user),
            one.key.clone(),
            one.value.clone(),
            source(one.is_from_file),
        ]
    };
    let titles = ["TENANT", "USER", "KEY", "VALUE", "FROM"];
    let mut lines = vec![match list.settings.is_empty() {
        true => "No dynamic settings.".to_owned(),
        false => titled(titles, list.settings.iter().map(row)),
    }];
    if !list.file_problem.is_empty() {
        let problem = one_line(&list.file_problem);
        lines.push(format!("The file's last good values apply: {problem}"));
    }
    let remarks = list.file_remarks.iter();
    lines.extend(remarks.map(|remark| one_line(&format!("{}: {remark}", list.file))));
    lines.join("\n")
}

fn quotas_text(quotas: &[Quota]) -> String {
    let row = |one: &Quota| {
        let limits = [
            (one.stored_bytes, one.max_bytes),
            (one.files, one.max_files),
            (one.store_bytes, one.max_store_bytes),
        ];
        let is_reached = (limits.iter()).any(|&(used, limit)| limit.is_some_and(|max| used >= max));
        let none = || "none".to_owned();
        let remote = (one.max_store_bytes)
            .map(|max| format!(", with {} of {} remotely", size(one.store_bytes), size(max)));
        [
            or_all(&one.tenant),
            or_all(&one.user),
            size(one.stored_bytes),
            one.max_bytes.map_or_else(none, size),
            one.files.to_string(),
            one.max_files.map_or_else(none, |count| count.to_string()),
            if is_reached { "reached" } else { "ok" }.to_owned() + &remote.unwrap_or_default(),
        ]
    };
    let titles = [
        "TENANT", "USER", "STORED", "LIMIT", "FILES", "LIMIT", "STATE",
    ];
    titled(titles, quotas.iter().map(row))
}

fn tags_text(tags: &[Tag]) -> String {
    let rows = tags.iter().flat_map(|tag| {
        tag.members.iter().map(|member| {
            [
                tag.name.clone(),
                tag.available.to_string(),
                member.name.clone(),
                source(member.is_from_file),
            ]
        })
    });
    titled(["TAG", "AVAILABLE", "WORKER", "FROM"], rows)
}

fn or_all(name: &str) -> String {
    if name.is_empty() { ALL } else { name }.to_owned()
}

fn source(is_from_file: bool) -> String {
    if is_from_file { "file" } else { "log" }.to_owned()
}

//! A master's dynamic settings, quotas and tags, in the terms of the control protocol.

use std::collections::HashSet;

use croupier_celeborn::protocol::pb;

use super::protocol::{
    ChangeTagRequest, DynamicSetting, ListDynamicSettingsResponse, Quota, Tag, TagMember,
};

impl From<pb::DynamicConfig> for ListDynamicSettingsResponse {
    fn from(config: pb::DynamicConfig) -> Self {
        let settings = config.levels.iter().flat_map(|level| {
            level.values.iter().map(|(key, value)| DynamicSetting {
                tenant: level.tenant.clone(),
                user: level.user.clone(),
                key: key.clone(),
                value: value.clone(),
                is_from_file: level.from_file.contains(key),
            })
        });
        Self {
            settings: settings.collect(),
            file: config.file,
            file_problem: config.file_problem,
            file_remarks: config.file_remarks,
        }
    }
}

impl From<pb::Quota> for Quota {
    fn from(quota: pb::Quota) -> Self {
        Self {
            tenant: quota.tenant,
            user: quota.user,
            stored_bytes: quota.stored_bytes,
            files: quota.files,
            max_bytes: quota.max_bytes,
            max_files: quota.max_files,
            store_bytes: quota.store_bytes,
            max_store_bytes: quota.max_store_bytes,
        }
    }
}

impl From<pb::Tag> for Tag {
    fn from(tag: pb::Tag) -> Self {
        let from_file = HashSet::<_>::from_iter(tag.from_file);
        let members = tag.members.into_iter().map(|name| TagMember {
            is_from_file: from_file.contains(&name),
            name,
        });
        Self {
            name: tag.name,
            members: members.collect(),
            available: tag.available,
        }
    }
}

impl From<ChangeTagRequest> for pb::ChangeTag {
    fn from(request: ChangeTagRequest) -> Self {
        Self {
            name: request.name,
            add: request.add,
            remove: request.remove,
            clear: request.remove_all,
        }
    }
}

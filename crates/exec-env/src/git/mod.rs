//! Reads git's repositories, config files and ignore rules. Nothing here runs a repository's code.

pub(crate) mod config;
mod ignore_rules;
mod index;
mod repository;
mod upstream;

pub(crate) use self::{
    ignore_rules::Rules,
    index::{stored_versions, tracked_files},
    repository::{
        Repository, around, global_ignore_file, has_the_parts, history_around, hooks_in,
        settings_in, users_configs_in,
    },
    upstream::copy_upstreams,
};

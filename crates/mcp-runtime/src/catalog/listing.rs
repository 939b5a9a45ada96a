//! Fetches a server's list of tools.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rmcp::{
    ServiceError,
    model::{
        ErrorCode, ListToolsRequest, ListToolsResult, PaginatedRequestParams, ServerResult, Tool,
    },
};
use serde_json::Value;
use tokio::time::Instant;

use super::{contract::Contract, visibility::is_visible_to_model};
use crate::{
    call::Link,
    config::ServerConfig,
    error::{StartError, truncate_message},
    transport::{LastListing, json::task_support, request_error},
};

const MAX_PAGES: usize = 10_000;
const MAX_TOOLS: usize = 10_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_WARNINGS: usize = 20;

/// All pages of one answer to `tools/list`.
#[derive(Default)]
pub(crate) struct Listing {
    /// The number of announced changes that this listing includes.
    pub(crate) change_count: u64,
    /// The tools to offer, keyed by name.
    pub(crate) contracts: BTreeMap<Arc<str>, Contract>,
    /// The tools that the config does not allow.
    pub(crate) hidden: BTreeSet<String>,
    pub(crate) warnings: Vec<String>,
    /// The tools that the server provides only for its own user interface.
    app_only: BTreeSet<String>,
    /// The names that the server uses for two different tools.
    ambiguous: BTreeSet<Arc<str>>,
    /// The total size of the tools and cursors, which counts towards [`MAX_BYTES`].
    bytes: usize,
    expires: Option<Instant>,
}

/// The reason that a listing failed.
pub(crate) enum ListError {
    /// The server responded, but not with a usable list.
    Refused(String),
    /// The connection can no longer be used.
    Broken(StartError),
}

impl ListError {
    pub(crate) fn into_start_error(self) -> StartError {
        match self {
            Self::Refused(why) => StartError::transient(format!("listing its tools failed: {why}")),
            Self::Broken(error) => error,
        }
    }
}

/// Fetches every page of the server's tools.
pub(crate) async fn list(link: &Link) -> Result<Listing, ListError> {
    let started = Instant::now();
    let mut listing = Listing { change_count: link.freshness.change_count(), ..Listing::default() };
    let mut cursor = None;
    let mut seen_cursors = HashSet::new();
    let mut ttl_ms = u64::MAX;
    loop {
        let page = fetch_page(link, cursor, &mut listing.warnings).await?;
        ttl_ms = ttl_ms.min(page.ttl_ms.unwrap_or(0));
        for tool in page.tools {
            listing.add(tool, &link.config);
        }
        listing.bytes += page.next_cursor.as_ref().map_or(0, String::len);
        if listing.contracts.len() > MAX_TOOLS
            || listing.bytes > MAX_BYTES
            || seen_cursors.len() >= MAX_PAGES
        {
            return Err(ListError::Refused(format!(
                "the catalog exceeds the limit of {MAX_TOOLS} tools, {MAX_PAGES} pages or {} MiB",
                MAX_BYTES >> 20
            )));
        }
        let Some(next) = page.next_cursor else { break };
        if !seen_cursors.insert(next.clone()) {
            listing.warnings.push("it repeats a page of its tools".to_owned());
            break;
        }
        cursor = Some(next);
    }
    listing.check_names(&link.config);
    // A subscription says when to list again, so a listing without a lifetime then never expires.
    if link.is_modern() && (ttl_ms > 0 || !link.announces_changes.load(SeqCst)) {
        listing.expires = started.checked_add(Duration::from_millis(ttl_ms));
    }
    Ok(listing)
}

impl Listing {
    /// Returns what a call needs in order to check its contract against this listing.
    pub(crate) fn summary(&self) -> LastListing {
        let contracts =
            self.contracts.iter().map(|(name, contract)| (name.clone(), contract.fingerprint));
        LastListing::Listed { contracts: contracts.collect(), expires: self.expires }
    }

    /// Adds `tool` to the contracts, or records why it is not offered.
    fn add(&mut self, tool: Tool, config: &ServerConfig) {
        if !config.allows_tool(&tool.name) {
            self.bytes += tool.name.len();
            self.hidden.insert(tool.name.into_owned());
        } else if !is_visible_to_model(&tool) {
            self.bytes += tool.name.len();
            self.app_only.insert(tool.name.into_owned());
        } else if task_support::is_task_only(&tool) {
            let reason = "it can only be called as a task, which is not supported";
            warn_of_omitted_tool(&mut self.warnings, &tool.name, reason);
        } else {
            let contract = Contract::new(tool);
            let name = contract.spec.name.clone();
            let fingerprint = contract.fingerprint;
            self.bytes += contract.size;
            if let Some(other) = self.contracts.insert(name.clone(), contract)
                && other.fingerprint != fingerprint
            {
                self.ambiguous.insert(name);
            }
        }
    }

    /// Warns of unknown names in the config, and removes the tools whose name is ambiguous.
    fn check_names(&mut self, config: &ServerConfig) {
        let offered = self.contracts.keys().map(|name| &**name);
        let others = self.hidden.iter().chain(&self.app_only).map(String::as_str);
        let names: Vec<_> = offered.chain(others).collect();
        self.warnings.extend(config.unknown_tool_warnings(&names));
        for name in &self.ambiguous {
            // There is no way to know which of the two tools a call would run.
            self.contracts.remove(name);
            warn_of_omitted_tool(&mut self.warnings, name, "two have that name");
        }
        self.warnings.truncate(MAX_WARNINGS);
    }
}

fn warn_of_omitted_tool(warnings: &mut Vec<String>, name: &str, reason: &str) {
    if warnings.len() < MAX_WARNINGS {
        let (name, reason) = (truncate_message(name), truncate_message(reason));
        warnings.push(format!("its tool `{name}` is left out: {reason}"));
    }
}

async fn fetch_page(
    link: &Link,
    cursor: Option<String>,
    warnings: &mut Vec<String>,
) -> Result<ListToolsResult, ListError> {
    let request =
        ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
    match link.request(request.into(), None).await {
        Ok(ServerResult::ListToolsResult(page)) => Ok(page),
        Ok(ServerResult::CustomResult(page)) => parse_tool_by_tool(page.0, warnings),
        Ok(_) => Err(not_a_list()),
        Err(ServiceError::McpError(error))
            if error.code == ErrorCode::METHOD_NOT_FOUND
                && link.info.capabilities.tools.is_none() =>
        {
            Ok(ListToolsResult::default())
        }
        Err(error) => Err(match request_error::classify(&link.config, &error) {
            error if error.is_fatal => ListError::Broken(error.into()),
            error => ListError::Refused(error.reason),
        }),
    }
}

/// Parses each tool of a page separately, so that a malformed one does not hide the others.
fn parse_tool_by_tool(
    mut page: Value,
    warnings: &mut Vec<String>,
) -> Result<ListToolsResult, ListError> {
    let tools = page.get_mut("tools").and_then(Value::as_array_mut).ok_or_else(not_a_list)?;
    let tools = std::mem::take(tools);
    let mut page: ListToolsResult = serde_json::from_value(page).map_err(|_| not_a_list())?;
    for mut tool in tools {
        if let Some(fields) = tool.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            fields.entry("inputSchema").or_insert_with(|| Value::Object(Default::default()));
        }
        let name = tool["name"].as_str().unwrap_or("?").to_owned();
        match serde_json::from_value(tool) {
            Ok(tool) => page.tools.push(tool),
            Err(error) => warn_of_omitted_tool(warnings, &name, &error.to_string()),
        }
    }
    Ok(page)
}

fn not_a_list() -> ListError {
    ListError::Refused("the response is not a list of tools".to_owned())
}

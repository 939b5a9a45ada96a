//! Asks a server for its tools.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rmcp::{
    ServiceError,
    model::{ErrorCode, ListToolsRequest, ListToolsResult, PaginatedRequestParams, ServerResult},
};
use serde_json::Value;
use tokio::time::Instant;

use super::contract::Contract;
use crate::{
    call::Link,
    error::{StartError, truncate_message},
    transport::{LastListing, request_error, task_support},
};

const MAX_PAGES: usize = 10_000;
const MAX_TOOLS: usize = 10_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_WARNINGS: usize = 20;

/// One whole answer to `tools/list`.
pub(crate) struct Listing {
    /// The notices that it covers.
    pub(crate) change_count: u64,
    pub(crate) contracts: BTreeMap<Arc<str>, Contract>,
    /// The tools that the config does not let us offer.
    pub(crate) hidden: BTreeSet<String>,
    pub(crate) warnings: Vec<String>,
    expires: Option<Instant>,
}

pub(crate) enum ListError {
    /// The server answered, but not with a list that we can use.
    Refused(String),
    /// The connection is of no more use.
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

pub(crate) async fn list(link: &Link) -> Result<Listing, ListError> {
    let (change_count, asked_at) = (link.freshness.change_count(), Instant::now());
    let mut listing = Listing {
        change_count,
        contracts: BTreeMap::new(),
        hidden: BTreeSet::new(),
        warnings: vec![],
        expires: None,
    };
    let (mut cursor, mut cursors, mut ambiguous) = (None, HashSet::new(), Vec::new());
    let (mut bytes, mut ttl_ms) = (0, u64::MAX);
    loop {
        let page = fetch_page(link, cursor, &mut listing.warnings).await?;
        ttl_ms = ttl_ms.min(page.ttl_ms.unwrap_or(0));
        for tool in page.tools {
            if !link.config.allows_tool(&tool.name) {
                bytes += tool.name.len();
                listing.hidden.insert(tool.name.into_owned());
                continue;
            }
            if task_support::is_needed_by(&tool) {
                let (name, room) =
                    (truncate_message(&tool.name), listing.warnings.len() < MAX_WARNINGS);
                let why = "it can only be called as a task, which is not supported";
                listing
                    .warnings
                    .extend(room.then(|| format!("its tool `{name}` is left out: {why}")));
                continue;
            }
            let contract = Contract::new(tool);
            let (name, fingerprint) = (contract.spec.name.clone(), contract.fingerprint);
            bytes += contract.size;
            let duplicate = listing.contracts.insert(name.clone(), contract);
            ambiguous.extend(
                duplicate.filter(|duplicate| duplicate.fingerprint != fingerprint).map(|_| name),
            );
        }
        bytes += page.next_cursor.as_ref().map_or(0, String::len);
        if listing.contracts.len() > MAX_TOOLS || bytes > MAX_BYTES || cursors.len() >= MAX_PAGES {
            return Err(ListError::Refused(format!(
                "the catalog is past the limit of {MAX_TOOLS} tools, {MAX_PAGES} pages or {} MiB",
                MAX_BYTES >> 20
            )));
        }
        match page.next_cursor {
            Some(next) if cursors.insert(next.clone()) => cursor = Some(next),
            Some(_) => break listing.warnings.push("it repeats a page of its tools".to_owned()),
            None => break,
        }
    }
    listing.check_names(link, ambiguous);
    // A subscription says when to list, so with one the absence of a lifetime means nothing.
    if link.is_modern() && (ttl_ms > 0 || !link.announces_changes.load(SeqCst)) {
        listing.expires = asked_at.checked_add(Duration::from_millis(ttl_ms));
    }
    Ok(listing)
}

impl Listing {
    pub(crate) fn summary(&self) -> LastListing {
        let contracts = self.contracts.iter().map(|(name, it)| (name.clone(), it.fingerprint));
        LastListing::Listed { contracts: contracts.collect(), expires: self.expires }
    }

    fn check_names(&mut self, link: &Link, ambiguous: Vec<Arc<str>>) {
        for (name, verb) in link.config.named_tools() {
            if !self.contracts.contains_key(name.as_str()) && !self.hidden.contains(name) {
                self.warnings.push(format!("it has no tool `{name}`, which the config {verb}"));
            }
        }
        for name in ambiguous {
            // Nobody can tell which of the two a call would run.
            if self.contracts.remove(&name).is_some() {
                let name = truncate_message(&name);
                self.warnings.push(format!("its tool `{name}` is left out: two have that name"));
            }
        }
        self.warnings.truncate(MAX_WARNINGS);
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

/// Reads a page tool by tool, so that a malformed one does not take the others with it.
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
        let name = truncate_message(tool["name"].as_str().unwrap_or("?"));
        match serde_json::from_value(tool) {
            Ok(tool) => page.tools.push(tool),
            Err(error) if warnings.len() < MAX_WARNINGS => {
                let error = truncate_message(&error.to_string());
                warnings.push(format!("its tool `{name}` is left out: {error}"));
            }
            Err(_) => {}
        }
    }
    Ok(page)
}

fn not_a_list() -> ListError {
    ListError::Refused("the answer is not a list of tools".to_owned())
}

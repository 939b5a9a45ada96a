//! What a Turn froze.

use maud::{Markup, html};
use turnstep::{
    Permissions,
    journal::{ModelSettings, TurnSettings},
};

use crate::{
    figures::{duration, grouped, plural},
    text,
};

pub(crate) fn settings(turn: &TurnSettings) -> Markup {
    let directory = |(name, path): &(String, String)| match turn.environments.len() {
        1 => path.clone(),
        _ => format!("{name}: {path}"),
    };
    let only_tools = turn.only_tools.as_ref().map(|names| or_none(names.iter().cloned()));
    let facts = [
        ("Model", turn.models.iter().take(1).map(model).collect()),
        ("Directory", or_none(turn.environments.iter().map(directory))),
        ("Permissions", permissions(&turn.permissions)),
        ("Budget", vec![budget(turn).join(", ")]),
        ("Fallbacks", turn.models.iter().skip(1).map(model).collect()),
        ("Effort", turn.effort.iter().cloned().collect()),
        ("Only these tools", only_tools.unwrap_or_default()),
        ("Instructions", turn.instructions.iter().cloned().collect()),
        ("Answer's schema", turn.answer_schema.iter().map(ToString::to_string).collect()),
    ];
    html! {
        div.settings {
            h4 { "Frozen for the whole Turn" }
            dl {
                @for (name, lines) in facts {
                    @if !lines.is_empty() {
                        div { dt { (name) } dd { (text::long(&lines.join("\n"))) } }
                    }
                }
            }
        }
    }
}

fn model(ModelSettings { name, provider, settings, .. }: &ModelSettings) -> String {
    let provider = if provider.is_empty() { String::new() } else { format!(" ({provider})") };
    let settings = settings.iter().map(|(name, value)| format!("\n{name}: {value}"));
    format!("{name}{provider}{}", settings.collect::<String>())
}

fn permissions(permissions: &Permissions) -> Vec<String> {
    let (sandbox, approval) = (permissions.sandbox.as_str(), permissions.approval.as_str());
    let mut lines = vec![format!("{sandbox}, approval {approval}")];
    lines.extend(permissions.network_access.then(|| "network open".to_owned()));
    lines.extend(permissions.writable_roots.iter().map(|it| format!("writes {}", it.display())));
    lines.extend(permissions.allowed_commands.iter().map(|it| format!("runs {it} unasked")));
    lines
}

fn budget(TurnSettings { budget, max_steps, .. }: &TurnSettings) -> Vec<String> {
    let limits = [
        Some(plural(*max_steps, "Step")),
        budget.tokens.map(|tokens| format!("{} tokens", grouped(tokens))),
        budget.cost.map(|cost| cost.to_string()),
        budget.time.map(|time| duration(time.as_millis().try_into().unwrap_or(u64::MAX))),
    ];
    limits.into_iter().flatten().collect()
}

fn or_none(lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() { vec!["none".to_owned()] } else { lines }
}

//! What a Turn froze.

use maud::{Markup, html};
use turnstep::{
    Permissions,
    journal::{ModelTerms, Terms},
};

use crate::{
    figures::{duration, grouped, plural},
    text,
};

pub(crate) fn terms(terms: &Terms) -> Markup {
    let directory = |(name, path): &(String, String)| match terms.environments.len() {
        1 => path.clone(),
        _ => format!("{name}: {path}"),
    };
    let only_tools = terms.only_tools.as_ref().map(|names| or_none(names.iter().cloned()));
    let facts = [
        ("Model", terms.models.iter().take(1).map(model).collect()),
        ("Directory", or_none(terms.environments.iter().map(directory))),
        ("Permissions", permissions(&terms.permissions)),
        ("Budget", vec![budget(terms).join(", ")]),
        ("Fallbacks", terms.models.iter().skip(1).map(model).collect()),
        ("Effort", terms.effort.iter().cloned().collect()),
        ("Only these tools", only_tools.unwrap_or_default()),
        ("Instructions", terms.instructions.iter().cloned().collect()),
        ("Answer's schema", terms.answer_schema.iter().map(ToString::to_string).collect()),
    ];
    html! {
        div.terms {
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

fn model(ModelTerms { name, provider, settings, .. }: &ModelTerms) -> String {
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

fn budget(Terms { budget, max_steps, .. }: &Terms) -> Vec<String> {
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

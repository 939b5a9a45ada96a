//! What to try when a provider refuses a request, the least loss first.
//!
//! Providers seldom say which part they object to, and each has its own rules. But a refusal costs
//! nothing, so we try one remedy after another, and the first that gets a reply is the least.

use std::collections::HashSet;

use turn_core::{Capabilities, Item, ModelError, ModelErrorKind, Usage};

use super::{Appending, Block, State, history::is_reasoning, is_image};
use crate::record::Suspect;

/// Of this many parts, every subset is tried, and of twice as many every pair.
const FEW: usize = 4;
/// More parts than this are tried in as many runs of neighbours.
const MOST_RUNS: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Remedy {
    SetAside(Vec<Suspect>),
    /// Sets aside all that can be, only to learn whether a long search could end well. If even this
    /// is refused, the cause is a setting or the user's new input.
    Check(Vec<Suspect>),
    Compact,
}

impl Remedy {
    fn parts(&mut self) -> Option<&mut Vec<Suspect>> {
        if let Self::SetAside(parts) | Self::Check(parts) = self { Some(parts) } else { None }
    }
}

/// The parts of a history by kind, oldest first. The model has not replied to the new ones.
#[derive(Default)]
struct Suspects {
    old_images: Vec<Suspect>,
    new_images: Vec<Suspect>,
    old_results: Vec<Suspect>,
    new_results: Vec<Suspect>,
    reasoning: Vec<Suspect>,
    replies: Vec<Suspect>,
    earlier_inputs: Vec<Suspect>,
    news: Vec<Suspect>,
    summaries: Vec<Suspect>,
    /// There is one if the request had appended tool changes, or was ready for them.
    form: Vec<Suspect>,
}

impl State {
    pub(crate) fn remedies(&self, error: &ModelError, capabilities: &Capabilities) -> Vec<Remedy> {
        use ModelErrorKind::{ContextOverflow, Filtered, Rejected, TooLarge};
        let (suspects, can_compact) = (self.suspects(), self.can_compact());
        let is_hopeless = !capabilities.window_is_assumed && self.input_fills(capabilities);
        // A refusal that was paid for, or may be of what the user has just said, is not tried around.
        let must_stand =
            error.usage != Usage::default() || self.on_trial.inputs > 0 && !self.has_failed;
        let mut remedies = match error.kind {
            _ if !error.may_be_about_content => Vec::new(),
            ContextOverflow if is_hopeless => Vec::new(),
            ContextOverflow if can_compact => vec![Remedy::Compact],
            TooLarge if can_compact => {
                set_aside(suspects.seen_images()).chain([Remedy::Compact]).collect()
            }
            ContextOverflow | TooLarge => set_aside(suspects.new_parts()).collect(),
            Filtered if must_stand => set_aside(suspects.new_parts()).collect(),
            Filtered | Rejected => suspects.any_part(),
            // Such an error is seldom about content, unless it has ended a turn before.
            _ if self.has_failed => set_aside(suspects.new_parts()).collect(),
            _ => Vec::new(),
        };
        // A gateway passes on a fault of its provider's as a rejection, and the next try may work.
        if error.kind == Rejected && !remedies.is_empty() {
            remedies.insert(0, Remedy::SetAside(Vec::new()));
        }
        if error.kind == Rejected && (self.tries_a_new_form() || remedies.is_empty()) {
            for rewrite in set_aside(vec![suspects.form.clone()]) {
                remedies.retain(|it| *it != rewrite);
                remedies.insert(0, rewrite);
            }
        }
        // The provider got as far as this error only once the tools were no longer appended.
        if self.on_trial.set_aside.contains(&Suspect::ToolChanges) {
            remedies
                .iter_mut()
                .filter_map(Remedy::parts)
                .for_each(|it| it.push(Suspect::ToolChanges));
        }
        if capabilities.binds_reasoning {
            remedies.iter_mut().for_each(|remedy| suspects.add_later_reasoning(remedy));
        }
        remedies
    }

    /// Whether the request has more of the appended form than any that got a reply.
    fn tries_a_new_form(&self) -> bool {
        let has_a_change =
            self.history.offers.last().is_some_and(|it| it.1 != self.told.world.tools());
        self.appending
            < if has_a_change { Appending::TakesAChange } else { Appending::TakesTheHead }
    }

    fn suspects(&self) -> Suspects {
        let (mut all, last_reply) = (Suspects::default(), self.history.last_reply());
        for (place, item) in self.history.items.iter().enumerate() {
            match item {
                Item::Reply(reply) => {
                    all.replies.push(Suspect::Reply(place));
                    all.reasoning.extend(
                        reply.parts.iter().any(is_reasoning).then_some(Suspect::Reasoning(place)),
                    );
                }
                Item::Results(results) => {
                    let (images, texts) = match Some(place) > last_reply {
                        true => (&mut all.new_images, &mut all.new_results),
                        false => (&mut all.old_images, &mut all.old_results),
                    };
                    for (which, result) in results.iter().enumerate() {
                        texts.push(Suspect::Result(place, which));
                        images.extend(
                            result
                                .output
                                .content
                                .iter()
                                .any(is_image)
                                .then_some(Suspect::Images(place, which)),
                        );
                    }
                }
                Item::Attachments(_) if self.places_on_trial().all(|it| it != place) => {
                    let is_new = Some(place) > last_reply;
                    let images = if is_new { &mut all.new_images } else { &mut all.old_images };
                    images.push(Suspect::Attachments(place));
                }
                Item::User(_) => all.earlier_inputs.push(Suspect::Input(place)),
                _ if Block::Summary.text_of(item).is_some() => {
                    all.summaries.push(Suspect::World(place))
                }
                // The newer news is the world as it is, and would only be stated again.
                Item::World(_) if Some(place) < last_reply => all.news.push(Suspect::World(place)),
                _ => {}
            }
        }
        let appends = self.step.as_ref().is_some_and(|step| step.appends_tools && !step.is_summary);
        all.form.extend(appends.then_some(Suspect::ToolChanges));
        all.earlier_inputs.truncate(all.earlier_inputs.len().saturating_sub(self.spent.inputs));
        all
    }
}

type Tries = Vec<Vec<Suspect>>;

impl Suspects {
    /// For a limit on the number of images or on bytes. Dropping half leaves room for many Steps.
    fn seen_images(&self) -> Tries {
        vec![self.old_images[..self.old_images.len() / 2].to_vec(), self.old_images.clone()]
    }

    fn new_parts(&self) -> Tries {
        [subsets(&self.new_images), subsets(&self.new_results)].concat()
    }

    fn any_part(&self) -> Vec<Remedy> {
        let results = [&self.old_results[..], &self.new_results].concat();
        let latest = |all: &[Suspect], count| -> Tries {
            all.iter().rev().take(count).map(|it| vec![*it]).collect()
        };
        let likely = [
            self.seen_images(),
            subsets(&self.new_images),
            vec![[&self.old_images[..], &self.new_images].concat()],
            subsets(&self.new_results),
            vec![self.reasoning.clone()],
            latest(&self.replies, 1),
            vec![[latest(&self.replies, 1).concat(), self.new_results.clone()].concat()],
            latest(&self.old_results, FEW),
            vec![self.form.clone()],
        ];
        let of_the_model = [&results[..], &self.replies].concat();
        let content =
            [&of_the_model[..], &self.earlier_inputs, &self.news, &self.summaries].concat();
        let all = [&content[..], &self.form].concat();
        let with_the_form = self.form.iter().map(|form| [&self.new_results[..], &[*form]].concat());
        let unlikely = [
            with_the_form.filter(|both| both.len() > 1).collect(),
            vec![self.news.clone()],
            runs(&self.old_results),
            runs(&self.earlier_inputs),
            runs(&self.replies),
            vec![
                self.summaries.clone(),
                results,
                self.earlier_inputs.clone(),
                of_the_model,
                content.clone(),
                if content.is_empty() { Vec::new() } else { all.clone() },
            ],
        ];
        let mut remedies: Vec<_> = set_aside(likely.concat()).collect();
        let rest: Vec<_> =
            set_aside(unlikely.concat()).filter(|it| !remedies.contains(it)).collect();
        remedies.extend((rest.len() > 1).then_some(Remedy::Check(all)));
        remedies.extend(rest);
        remedies
    }

    /// Some providers reject the reasoning that came after a change.
    fn add_later_reasoning(&self, remedy: &mut Remedy) {
        let Some(parts) = remedy.parts() else { return };
        let first = parts.iter().map(Suspect::place).min().unwrap_or(usize::MAX);
        let later: Vec<_> =
            self.reasoning.iter().filter(|it| it.place() > first && !parts.contains(it)).collect();
        parts.extend(later);
    }
}

/// Each that is not empty, once.
fn set_aside(tries: Tries) -> impl Iterator<Item = Remedy> {
    let mut seen = HashSet::new();
    tries
        .into_iter()
        .filter(move |it| !it.is_empty() && seen.insert(it.clone()))
        .map(Remedy::SetAside)
}

/// The newest first.
fn runs(all: &[Suspect]) -> Tries {
    all.rchunks(all.len().div_ceil(MOST_RUNS).max(1)).map(<[_]>::to_vec).collect()
}

/// The smallest first. Of many parts, the first 2, 4, 8 and so on are tried too, for a limit on their number.
fn subsets(all: &[Suspect]) -> Tries {
    let mut subsets = runs(all);
    if all.len() <= 2 * FEW {
        let masks =
            (1..1u32 << all.len()).filter(|mask| all.len() <= FEW || mask.count_ones() == 2);
        let of_mask =
            |mask: u32| (0..all.len()).filter(|at| mask >> at & 1 == 1).map(|at| all[at]).collect();
        subsets.extend(masks.map(of_mask));
    }
    let sizes = std::iter::successors(Some(2), |size| (*size < all.len()).then_some(size * 2));
    subsets.splice(..0, sizes.map(|size| all[..size.min(all.len())].to_vec()));
    subsets.sort_by_key(Vec::len);
    subsets
}

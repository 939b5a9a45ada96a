//! All that one turn runs with: the session's settings, with those of its prompt over them. A
//! continued turn's plan is the present one, held to the terms that the turn began with.

use std::{any::Any, sync::Arc};

use serde_json::Value;
use tool_router::{AnswerSchema, SchemaError};
use turn_core::{Approver, Decision, Environment, Model, Secrets, Turn, TurnBuilder};

use crate::{
    Hook, Retries, Typed, mask,
    terms::{ModelTerms, Terms},
    typed::Check,
};

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) turn: TurnBuilder,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) fallbacks: Vec<Arc<dyn Model>>,
    pub(crate) system: String,
    pub(crate) effort: Option<String>,
    pub(crate) max_steps: usize,
    pub(crate) retries: Retries,
    pub(crate) approver: Arc<dyn Approver>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    pub(crate) answer_schema: Option<AnswerSchema>,
    pub(crate) answer_check: Option<Check>,
    checks_the_answer: bool,
    has_data: bool,
    /// The names of the environments that were selected since the last [`Plan::checked`].
    selected: Vec<String>,
    bad_schema: Option<SchemaError>,
}

impl Plan {
    pub(crate) fn new(model: Arc<dyn Model>) -> Self {
        Self {
            turn: Turn::builder(),
            model,
            fallbacks: Vec::new(),
            system: String::new(),
            effort: None,
            max_steps: 1_000,
            retries: Retries::default(),
            approver: Arc::new(Decision::NobodyToAsk),
            hooks: Vec::new(),
            answer_schema: None,
            answer_check: None,
            checks_the_answer: false,
            has_data: false,
            selected: Vec::new(),
            bad_schema: None,
        }
    }

    pub(crate) fn edit_turn(&mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder) {
        self.turn = edit(std::mem::take(&mut self.turn));
    }

    pub(crate) fn data(&mut self, value: impl Any + Send + Sync) {
        self.has_data = true;
        self.edit_turn(|turn| turn.data(value));
    }

    pub(crate) fn select(&mut self, environment: impl Environment) {
        self.selected.push(environment.name().to_owned());
        self.edit_turn(|turn| turn.environment(environment));
    }

    pub(crate) fn expect<T>(&mut self, typed: Typed<T>) {
        (self.bad_schema, self.answer_check) = (typed.schema.clone().err(), Some(typed.check));
        (self.answer_schema, self.checks_the_answer) = (typed.schema.ok(), typed.has_own_check);
    }

    /// Fails if it has a flaw that no type could rule out.
    pub(crate) fn checked(mut self) -> Result<Self, String> {
        let mut names = std::mem::take(&mut self.selected);
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[one, next]| one == next) {
            return Err(format!(
                "two environments are called `{name}`; give one another name, as with \
                 `LocalFolder::named`"
            ));
        }
        self.bad_schema.take().map_or(Ok(self), |error| Err(error.to_string()))
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        [&self.model].into_iter().chain(&self.fallbacks)
    }

    /// The Turn, on its first model.
    pub(crate) fn on_its_model(&self) -> TurnBuilder {
        self.turn.clone().model(self.model.name(), self.model.capabilities())
    }

    pub(crate) fn freeze(&self) -> Turn {
        self.on_its_model().build()
    }

    pub(crate) fn secrets(&self) -> Secrets {
        self.models().fold(self.freeze().secrets(), |all, model| all.and(&model.secrets()))
    }

    pub(crate) fn terms(&self, secrets: &Secrets) -> Terms {
        let turn = self.freeze();
        let directories =
            turn.environments().map(|(it, cwd)| (it.name().into(), cwd.to_string_lossy().into()));
        let mut permissions = turn.permissions().clone();
        permissions.writable_roots.retain(|root| root.to_str().is_some());
        let terms = Terms {
            models: self.models().map(|model| terms_of(&**model)).collect(),
            environments: directories.collect(),
            permissions,
            budget: *turn.budget(),
            max_steps: self.max_steps,
            effort: self.effort.clone(),
            instructions: turn.instructions().map(str::to_owned),
            only_tools: turn.only_tools().cloned(),
            is_the_operators: turn.is_the_operators(),
            answer_schema: self.answer_schema.as_ref().map(|it| it.schema().clone()),
            checks_the_answer: self.checks_the_answer,
            has_data: self.has_data,
        };
        mask::data(terms, secrets)
    }

    /// Goes on with a turn that began with `terms`, and has given up on `passed` of its models. The
    /// error says why it cannot.
    pub(crate) fn held_to(
        mut self,
        terms: &Terms,
        passed: usize,
        secrets: &Secrets,
    ) -> Result<Self, String> {
        let present = self.terms(secrets);
        let is_new = |it: &&(String, String)| !terms.environments.contains(it);
        if present.environments.first() != terms.environments.first() {
            let cwd = terms.environments.first().map_or("no directory", |it| &it.1);
            return Err(format!("it began in {cwd}"));
        } else if let Some((name, cwd)) = present.environments.iter().find(is_new) {
            return Err(format!("it began without the environment `{name}` in {cwd}"));
        } else if present.answer_schema.is_some() && terms.answer_schema.is_none() {
            return Err("it was not asked for a typed answer".to_owned());
        } else if terms.checks_the_answer && !present.checks_the_answer {
            return Err(
                "its answer has a check, which `Continuation::answer` must give again".to_owned()
            );
        } else if terms.has_data && !present.has_data {
            return Err(
                "its prompt had data, which `Continuation::data` must give again".to_owned()
            );
        }
        let mut unused: Vec<_> = self.models().cloned().zip(present.models).collect();
        let mut models =
            terms.models.iter().map(|recorded| take(&mut unused, recorded)).skip(passed);
        self.model = models.next().ok_or("it names no model")??;
        self.fallbacks = models.map_while(Result::ok).collect();

        let permissions = terms.permissions.within(self.freeze().permissions());
        self.edit_turn(|turn| {
            let turn = terms.instructions.iter().fold(turn, TurnBuilder::instructions);
            let turn = terms.only_tools.iter().fold(turn, TurnBuilder::only_tools);
            turn.permissions(permissions)
                .budget(terms.budget)
                .operator_input(terms.is_the_operators)
        });
        let schema = terms.answer_schema.clone().map(AnswerSchema::new).transpose();
        let answer_schema = schema.map_err(|error| error.to_string())?;
        Ok(Self { effort: terms.effort.clone(), max_steps: terms.max_steps, answer_schema, ..self })
    }
}

fn terms_of(model: &dyn Model) -> ModelTerms {
    let (name, provider) = (model.name().to_owned(), model.provider().to_owned());
    ModelTerms { name, provider, settings: model.settings() }
}

/// The model with the `recorded` name and provider, with its settings.
fn take(
    unused: &mut Vec<(Arc<dyn Model>, ModelTerms)>,
    recorded: &ModelTerms,
) -> Result<Arc<dyn Model>, String> {
    let ModelTerms { name, provider, settings } = recorded;
    let same = unused.iter().map(|(_, it)| it).enumerate();
    let same = same.filter(|(_, it)| it.name == *name && it.provider == *provider);
    let Some((place, _)) = same.min_by_key(|(_, it)| *it != recorded) else {
        let of = if provider.is_empty() { String::new() } else { format!(" of `{provider}`") };
        return Err(format!("it runs on `{name}`{of}, and there is no such model"));
    };
    let (model, present) = unused.remove(place);
    if present.settings == *settings {
        return Ok(model);
    }
    let json = Value::from(settings.clone()).to_string();
    let restored = (!json.contains(Secrets::MASK)).then(|| model.with_settings(settings)).flatten();
    restored.ok_or_else(|| format!("`{name}` cannot be given the settings that it had: {json}"))
}

//! Everything that a turn runs with: its [`TurnSettings`], and the code that no journal can hold.

use std::{any::Any, sync::Arc};

use serde_json::Value;
use tool_router::{AnswerSchema, SchemaError};
use turn_core::{Approver, Decision, Environment, Model, Secrets, Turn, TurnBuilder};

use crate::{
    Hook, Retries, SharedBudget, Typed, mask,
    settings::{ModelSettings, TurnSettings},
    typed::Check,
};

const DEFAULT_MAX_STEPS: usize = 1_000;

/// A session has one of these. Each turn runs with a copy, which its prompt may have changed.
#[derive(Clone)]
pub(crate) struct Agent {
    /// The names of the models and the environments are filled in only for the journal.
    pub(crate) settings: TurnSettings,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) fallbacks: Vec<Arc<dyn Model>>,
    pub(crate) system: String,
    pub(crate) retries: Retries,
    pub(crate) shared_budgets: Vec<SharedBudget>,
    pub(crate) approver: Arc<dyn Approver>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    /// The compiled form of `settings.answer_schema`.
    pub(crate) answer_schema: Option<AnswerSchema>,
    pub(crate) answer_check: Option<Check>,
    /// Holds the environments, the embedder's data and the user's grants for the session.
    turn: TurnBuilder,
    /// The names of the environments that were added since the last [`Agent::validated`].
    new_environments: Vec<String>,
    schema_error: Option<SchemaError>,
}

impl Agent {
    pub(crate) fn new(model: Arc<dyn Model>) -> Self {
        Self {
            settings: TurnSettings { max_steps: DEFAULT_MAX_STEPS, ..TurnSettings::default() },
            model,
            fallbacks: Vec::new(),
            system: String::new(),
            retries: Retries::default(),
            shared_budgets: Vec::new(),
            approver: Arc::new(Decision::NobodyToAsk),
            hooks: Vec::new(),
            answer_schema: None,
            answer_check: None,
            turn: Turn::builder(),
            new_environments: Vec::new(),
            schema_error: None,
        }
    }

    pub(crate) fn edit_turn(&mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder) {
        self.turn = edit(std::mem::take(&mut self.turn));
    }

    /// Passes the tools a value for one turn, which a process that continues the turn must pass too.
    pub(crate) fn add_turn_data(&mut self, value: impl Any + Send + Sync) {
        self.settings.has_data = true;
        self.edit_turn(|turn| turn.data(value));
    }

    pub(crate) fn add_environment(&mut self, environment: impl Environment) {
        self.new_environments.push(environment.name().to_owned());
        self.edit_turn(|turn| turn.environment(environment));
    }

    pub(crate) fn expect_answer<T>(&mut self, typed: Typed<T>) {
        self.schema_error = typed.schema.clone().err();
        self.answer_schema = typed.schema.ok();
        self.answer_check = Some(typed.check);
        self.settings.answer_schema = self.answer_schema.as_ref().map(|it| it.schema().clone());
        self.settings.checks_the_answer = typed.has_own_check;
    }

    /// Limits the agent to what the `parent` turn may do, and lets it see that turn's data.
    pub(crate) fn run_inside(&mut self, parent: &Turn) {
        self.turn = self.turn_builder().part_of(parent);
        self.settings.permissions = self.turn.clone().build().permissions().clone();
    }

    /// Checks for the mistakes that no type can rule out.
    pub(crate) fn validated(mut self) -> Result<Self, String> {
        let mut names = std::mem::take(&mut self.new_environments);
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[one, next]| one == next) {
            return Err(format!(
                "two environments are called `{name}`; give one another name, as with \
                 `LocalFolder::named`"
            ));
        }
        match self.schema_error.take() {
            Some(error) => Err(error.to_string()),
            None => Ok(self),
        }
    }

    /// Returns a builder for a Turn with these settings, on the first model.
    pub(crate) fn turn_builder(&self) -> TurnBuilder {
        let settings = &self.settings;
        let mut turn = (self.turn.clone())
            .model(self.model.name(), self.model.capabilities())
            .permissions(settings.permissions.clone())
            .budget(settings.budget)
            .operator_input(settings.has_operator_input);
        if let Some(instructions) = &settings.instructions {
            turn = turn.instructions(instructions);
        }
        if let Some(names) = &settings.only_tools {
            turn = turn.only_tools(names);
        }
        turn
    }

    /// Returns the keys of the environments and of the models.
    pub(crate) fn secrets(&self) -> Secrets {
        let of_environments = self.turn_builder().build().secrets();
        self.models().fold(of_environments, |all, model| all.and(&model.secrets()))
    }

    /// Returns the settings as the journal stores them.
    pub(crate) fn settings_to_record(&self, secrets: &Secrets) -> TurnSettings {
        let mut settings = self.settings.clone();
        settings.models = self.models().map(|model| settings_of(&**model)).collect();
        settings.environments = (self.turn_builder().build().environments())
            .map(|(environment, cwd)| (environment.name().into(), cwd.to_string_lossy().into()))
            .collect();
        // JSON cannot hold a path that is not UTF-8.
        settings.permissions.writable_roots.retain(|root| root.to_str().is_some());
        mask::data(settings, secrets)
    }

    /// Returns the agent that continues a turn with the `recorded` settings, on the model at
    /// `model_index`. The error says why this agent cannot.
    pub(crate) fn continuing(
        mut self,
        recorded: &TurnSettings,
        model_index: usize,
        secrets: &Secrets,
    ) -> Result<Self, String> {
        let present = self.settings_to_record(secrets);
        check_compatible(recorded, &present)?;

        let mut available: Vec<_> = self.models().cloned().zip(present.models).collect();
        let models = recorded.models.iter().map(|model| take_model(&mut available, model));
        let mut models = models.skip(model_index);
        self.model = models.next().ok_or("it names no model")??;
        self.fallbacks = models.map_while(Result::ok).collect();

        let schema = recorded.answer_schema.clone().map(AnswerSchema::new).transpose();
        self.answer_schema = schema.map_err(|error| error.to_string())?;
        let permissions = recorded.permissions.within(&self.settings.permissions);
        self.settings = TurnSettings { permissions, ..recorded.clone() };
        Ok(self)
    }

    fn models(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        [&self.model].into_iter().chain(&self.fallbacks)
    }
}

fn check_compatible(recorded: &TurnSettings, present: &TurnSettings) -> Result<(), String> {
    let new_environment =
        present.environments.iter().find(|it| !recorded.environments.contains(it));
    if present.environments.first() != recorded.environments.first() {
        let cwd = recorded.environments.first().map_or("no directory", |(_, cwd)| cwd);
        Err(format!("it began in {cwd}"))
    } else if let Some((name, cwd)) = new_environment {
        Err(format!("it began without the environment `{name}` in {cwd}"))
    } else if present.answer_schema.is_some() && recorded.answer_schema.is_none() {
        Err("it was not asked for a typed answer".to_owned())
    } else if recorded.checks_the_answer && !present.checks_the_answer {
        Err("its answer has a check, which `Continuation::answer` must give again".to_owned())
    } else if recorded.has_data && !present.has_data {
        Err("its prompt had data, which `Continuation::data` must give again".to_owned())
    } else {
        Ok(())
    }
}

fn settings_of(model: &dyn Model) -> ModelSettings {
    ModelSettings {
        name: model.name().to_owned(),
        provider: model.provider().to_owned(),
        settings: model.settings(),
    }
}

/// Takes the model with the `recorded` name and provider, and gives it the recorded settings.
fn take_model(
    available: &mut Vec<(Arc<dyn Model>, ModelSettings)>,
    recorded: &ModelSettings,
) -> Result<Arc<dyn Model>, String> {
    let ModelSettings { name, provider, settings } = recorded;
    let exact = available.iter().position(|(_, present)| present == recorded);
    let same_name = available
        .iter()
        .position(|(_, present)| present.name == *name && present.provider == *provider);
    match (exact, same_name) {
        (Some(index), _) => Ok(available.remove(index).0),
        (None, Some(index)) => {
            let (model, _) = available.remove(index);
            let json = Value::from(settings.clone()).to_string();
            let restored =
                if json.contains(Secrets::MASK) { None } else { model.with_settings(settings) };
            restored
                .ok_or_else(|| format!("`{name}` cannot be given the settings that it had: {json}"))
        }
        (None, None) if provider.is_empty() => {
            Err(format!("it runs on `{name}`, and there is no such model"))
        }
        (None, None) => {
            Err(format!("it runs on `{name}` of `{provider}`, and there is no such model"))
        }
    }
}

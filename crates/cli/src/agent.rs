//! From the flags to a session.

use std::{path::Path, sync::Arc};

use turnstep::{
    Budget, Decision, HttpModel, Model, Session, SessionBuilder, TurnError,
    journal::{Recording, TurnSettings},
};
use turnstep_config::{Config, Dirs, Override, SessionFile, as_coding_agent};

use crate::{
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    ui::{self, Console, Mode},
};

/// This is the one place that depends on the process's directory.
pub(crate) fn dirs(flags: &GlobalFlags) -> Result<Dirs> {
    let dirs = Dirs::new(Dirs::usual_home()?, flags.directory.as_deref().unwrap_or(Path::new(".")));
    dirs.map_err(|error| Error::from(error).hint("give -C a directory that exists"))
}

pub(crate) fn config(flags: &GlobalFlags) -> Result<Config> {
    let (dirs, set) = (dirs(flags)?, flags.overrides.iter().map(|it| Override::parse("-c", it)));
    let named =
        [("--model", "model", &flags.model), ("--provider", "model_provider", &flags.provider)];
    let named =
        named.iter().filter_map(|(flag, key, it)| Some(Override::text(flag, key, it.as_ref()?)));
    let config = Config::load(dirs, set.chain(named).collect::<Result<Vec<_>, _>>()?)?;
    ui::mask_from_now_on(&config.secrets());
    // Our own file may lie in the workspace too, but this is the program that is running.
    Ok(config.confining_with(["/proc/self/exe", "confine"]))
}

/// For commands that capture no Step of their own.
pub(crate) async fn config_with_plugins(flags: &GlobalFlags) -> Result<Config> {
    Ok(config(flags)?.with_plugins().await.inspect(|it| ui::mask_from_now_on(&it.secrets()))?)
}

/// All that a recorded session needs. A mistake in it shows before anything is read or started.
pub(crate) struct Plan<'a> {
    config: Config,
    recipe: Recipe<'a>,
    file: SessionFile,
}

/// What a session is built with, whichever file it is in.
struct Recipe<'a> {
    model: HttpModel,
    /// Those of a continued turn, which the config may no longer name.
    fallbacks: Vec<HttpModel>,
    flags: &'a SessionFlags,
    pauses: bool,
}

/// A session that is open at the console.
pub(crate) struct Sitting<'a> {
    pub(crate) session: Session,
    pub(crate) console: &'a mut Console,
    pub(crate) file: &'a mut SessionFile,
    recipe: Recipe<'a>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(global: &GlobalFlags, flags: &'a SessionFlags) -> Result<Self> {
        let config = config(global)?;
        // A setting that was left out may be why there is no model.
        let model = config.model().inspect_err(|_| config.warnings().iter().for_each(ui::warn))?;
        [&model]
            .into_iter()
            .chain(&config.fallbacks()?)
            .try_for_each(|it| check_price(it, flags))?;
        let resumed = flags.resume.as_ref().map(|id| SessionFile::find(config.dirs(), id));
        let file = resumed.transpose()?.unwrap_or_else(|| SessionFile::new(config.dirs()));
        Ok(Self {
            config,
            recipe: Recipe { model, fallbacks: Vec::new(), flags, pauses: false },
            file,
        })
    }

    /// For the last turn of the session that `flags` resume, on the models that it began with.
    pub(crate) fn continuing(
        global: &GlobalFlags,
        flags: &'a SessionFlags,
    ) -> Result<(Self, Arc<TurnSettings>)> {
        let config = config(global)?;
        let file = SessionFile::find(config.dirs(), flags.resume.as_deref().unwrap_or_default())?;
        let settings =
            Recording::open(&file.path)?.open_turn().ok_or(TurnError::NothingToContinue)?;
        let mut models = config.models_of(&settings.models);
        let model = models.next().unwrap_or_else(|| config.model())?;
        let fallbacks = models.flatten().collect();
        Ok((
            Self { config, recipe: Recipe { model, fallbacks, flags, pauses: false }, file },
            settings,
        ))
    }

    /// Starts the session, lets `work` use it, and ends every process that was started.
    pub(crate) async fn run(
        self,
        mode: Mode,
        pauses: bool,
        work: impl AsyncFnOnce(&mut Sitting<'_>) -> Result,
    ) -> Result {
        let Self { config, recipe, mut file } = self;
        let resumed = recipe.flags.resume.as_ref().map(|_| file.id.clone());
        let (mut console, recipe) =
            (Console::start(mode, config).await?, Recipe { pauses, ..recipe });
        let outcome = async {
            let session = recipe.open(&file, &mut console).await?;
            work(&mut Sitting { session, console: &mut console, file: &mut file, recipe }).await
        };
        let outcome = outcome.await;
        if resumed.as_ref() != Some(&file.id) && (mode == Mode::Conversation || outcome.is_err()) {
            file.discard_if_unused();
        }
        console.agent.shutdown().await;
        outcome
    }
}

impl Recipe<'_> {
    async fn open(&self, file: &SessionFile, console: &mut Console) -> Result<Session> {
        let Self { model, fallbacks, flags, pauses } = self;
        let journal = console.signals.unless_interrupted(file.open()).await??;
        if let Some(path) = journal.set_aside() {
            ui::warn(format!(
                "the end of the last turn never reached the disk, so the session goes on from \
                 before that; what is left of it is in {}",
                path.display()
            ));
        }
        let builder = console.attach(as_coding_agent(console.agent.session(model.clone())?));
        let builder = if *pauses { builder.approver(Decision::Pause) } else { builder };
        let builder = fallbacks.iter().cloned().fold(builder, SessionBuilder::fallback);
        let builder = flags.max_steps.iter().fold(builder, |it, limit| it.max_steps(limit.get()));
        let budget = flags.max_cost.into_iter().fold(Budget::default(), Budget::cost);
        let building = builder.budget(budget).id(&file.id).journal(journal).build();
        Ok(console.signals.unless_interrupted(building).await??)
    }
}

impl Sitting<'_> {
    pub(crate) fn set_model(&mut self, name: &str) -> Result {
        let model = self.console.agent.config().model_named(name)?;
        check_price(&model, self.recipe.flags)?;
        self.session.set_model(model.clone());
        self.recipe.model = model;
        Ok(())
    }

    /// Goes on in another session, with the same servers and background jobs.
    pub(crate) async fn move_to(&mut self, file: SessionFile) -> Result {
        let session = self.recipe.open(&file, self.console).await?;
        *self.file = file;
        Ok(std::mem::replace(&mut self.session, session).close().await?)
    }
}

fn check_price(model: &HttpModel, flags: &SessionFlags) -> Result {
    if flags.max_cost.is_some() && model.capabilities().price.is_none() {
        Err(TurnError::NoPrice(model.name().to_owned()).into())
    } else {
        Ok(())
    }
}

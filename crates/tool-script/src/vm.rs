//! One script's JavaScript engine. It has the language's own objects and the globals of `globals.js`,
//! and nothing else.

use std::sync::Arc;

use parking_lot::Mutex;
use rquickjs::{
    Context, Ctx, Exception, Function, Object, Persistent, Promise, Runtime,
    context::{EvalOptions, intrinsic},
};
use tool_router::Completion;

use crate::{
    Limits,
    errors::{CODE_PREFIX, FILE_NAME, Rejections, Thrown},
    host::Host,
    interrupt,
    limits::MAX_STACK_BYTES,
};

const GLOBALS: &str = include_str!("globals.js");

/// `performance` and `WeakRef` are left out, because they could differ when a script is run again.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// The state of a script that has nothing left to compute.
pub(crate) struct Status {
    pub(crate) has_returned: bool,
    /// The error of the first promise that was rejected and still has no handler.
    pub(crate) unhandled: Option<String>,
}

/// The values come before the context, because they must be dropped first.
pub(crate) struct Vm {
    /// The `Controls` that `globals.js` returns.
    controls: Persistent<Object<'static>>,
    /// The promise of the script's body, once that has started.
    body: Option<Persistent<Promise<'static>>>,
    context: Context,
    /// The script's code, for quoting in an error.
    code: String,
    host: Arc<Host>,
    rejections: Arc<Mutex<Rejections>>,
}

impl Vm {
    pub(crate) fn new(host: Arc<Host>) -> Result<Self, String> {
        let cannot_start = |error| format!("its engine could not be started: {error}");
        let rejections = Arc::default();
        let runtime = new_runtime(host.limits, &rejections).map_err(cannot_start)?;
        let context = Context::custom::<Intrinsics>(&runtime).map_err(cannot_start)?;
        interrupt::install(&context, host.clone());
        let controls = context.with(|ctx| {
            let install: Function<'_> = evaluate(&ctx, "globals", GLOBALS)?;
            let controls: Object<'_> = install.call((host_object(&ctx, &host)?,))?;
            Ok(Persistent::save(&ctx, controls))
        });
        Ok(Self {
            controls: controls.map_err(cannot_start)?,
            body: None,
            code: String::new(),
            context,
            host,
            rejections,
        })
    }

    /// Runs `code` until it waits or ends.
    pub(crate) fn start(&mut self, code: &str) -> Result<Status, String> {
        let function = format!("{CODE_PREFIX}{code}\n}})");
        code.clone_into(&mut self.code);
        let body = self.enter(|ctx, controls| {
            let body: Function<'_> = evaluate(ctx, FILE_NAME, &function)?;
            let body: Promise<'_> = controls.get::<_, Function<'_>>("run")?.call((body,))?;
            Ok(Persistent::save(ctx, body))
        })?;
        self.body = Some(body);
        self.run_jobs()
    }

    /// Settles the promise of a call, and runs the script until it waits again or ends.
    pub(crate) fn complete(&self, completion: &Completion) -> Result<Status, String> {
        let Completion { index, value, .. } = completion;
        self.host.count_call_bytes(value.text.len())?;
        let arguments = (*index, value.is_error, &*value.text, value.at as f64);
        self.enter(|_, controls| {
            controls.get::<_, Function<'_>>("settle")?.call::<_, ()>(arguments)
        })?;
        self.run_jobs()
    }

    fn run_jobs(&self) -> Result<Status, String> {
        let has_returned = self.enter(|ctx, _| {
            if let Err(error) = ctx.drain_jobs() {
                return Err(ctx.throw(error.into_value(ctx)?));
            }
            let Some(body) = self.body.clone() else { return Ok(false) };
            Ok(body.restore(ctx)?.result::<()>().transpose()?.is_some())
        })?;
        Ok(Status {
            has_returned,
            unhandled: self.rejections.lock().first().map(|it| it.describe(&self.code)),
        })
    }

    /// Runs `work` in the engine. An error says why the script has failed.
    fn enter<T>(
        &self,
        work: impl for<'js> FnOnce(&Ctx<'js>, Object<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, String> {
        self.context.with(|ctx| {
            let outcome = self.controls.clone().restore(&ctx).and_then(|it| work(&ctx, it));
            match (outcome, self.host.stop_reason()) {
                (Err(rquickjs::Error::Exception), stop_reason) => {
                    let thrown = Thrown::new(&ctx, &ctx.catch(), &self.host.limits);
                    Err(stop_reason
                        .map_or_else(|| thrown.describe(&self.code), |it| thrown.locate(it)))
                }
                // The script may have caught the error about a limit.
                (_, Some(reason)) => Err(reason.clone()),
                (outcome, None) => outcome.map_err(|error| error.to_string()),
            }
        })
    }
}

fn new_runtime(limits: Limits, rejections: &Arc<Mutex<Rejections>>) -> rquickjs::Result<Runtime> {
    let runtime = Runtime::new()?;
    // To QuickJS, 0 would mean no limit.
    runtime.set_memory_limit(limits.memory_bytes.max(1));
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    let rejections = rejections.clone();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        move |ctx, promise, reason, is_handled| {
            if is_handled {
                rejections.lock().mark_handled(&promise);
            } else {
                let error = Thrown::new(&ctx, &reason, &limits);
                rejections.lock().add(&promise, error);
            }
        },
    )));
    Ok(runtime)
}

fn evaluate<'js>(ctx: &Ctx<'js>, file_name: &str, code: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.filename = Some(file_name.to_owned());
    // Models often assign to a variable that they have not declared.
    options.strict = false;
    ctx.eval_with_options(code, options)
}

/// Returns the `Host` that `globals.js` takes. The script itself cannot reach it.
fn host_object<'js>(ctx: &Ctx<'js>, host: &Arc<Host>) -> rquickjs::Result<Object<'js>> {
    let object = Object::new(ctx.clone())?;
    object.set("startedAt", host.started_at as f64)?;
    object.set("toolNames", host.tool_names.clone())?;
    /// Adds a function whose body returns a `Result`. The error is thrown.
    macro_rules! add_function {
        ($name:literal, |$host:ident $(, $argument:ident: $type:ty)*| $body:expr) => {
            let $host = host.clone();
            let function = move |ctx: Ctx<'js> $(, $argument: $type)*| {
                $body.map_err(|message: String| Exception::throw_message(&ctx, &message))
            };
            object.set($name, Function::new(ctx.clone(), function)?)?;
        };
    }
    add_function!("call", |host, name: String, arguments: String| host.call(name, arguments));
    add_function!("describe", |host, name: String| host.describe(&name));
    add_function!("print", |host, line: String| host.print(&line));
    add_function!("showImage", |host, media_type: String, data: String| host
        .show_image(media_type, &data));
    add_function!("load", |host, key: String| Ok(host.load(&key)));
    add_function!("store", |host, key: String, json: Option<String>| host.store(key, json));
    add_function!("random", |host| Ok(host.random()));
    Ok(object)
}

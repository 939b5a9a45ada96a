//! Interrupts a script that must stop, whatever the script does about that.

use std::sync::{
    Arc,
    atomic::{AtomicPtr, Ordering::Relaxed},
};

use rquickjs::{Context, qjs};

use crate::host::Host;

/// Makes the engine of `context` stop once `host` has a reason to.
///
/// No `try` catches an interrupt, but a few built-in functions do, such as `new Promise`. So if a script
/// is still running at the second interrupt, it loses its stack. It can then enter no function, and each
/// further interrupt ends one of those that it is in.
pub(crate) fn install(context: &Context, host: Arc<Host>) {
    // The handler must be `Send` if another crate turns on the feature `parallel` of rquickjs.
    let runtime = AtomicPtr::new(context.get_runtime_ptr());
    let mut was_interrupted = false;
    context.runtime().set_interrupt_handler(Some(Box::new(move || {
        if was_interrupted {
            // SAFETY: The runtime owns this handler, and calls it only while it runs on this thread.
            // The function only stores the limit, which the runtime reads anew before each call.
            unsafe { qjs::JS_SetMaxStackSize(runtime.load(Relaxed), 1) };
        }
        was_interrupted = host.stop_reason().is_some();
        was_interrupted
    })));
}

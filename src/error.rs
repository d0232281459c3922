//! The one error type. `bindings/errors.rs` gives each variant its Python exception.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    InvalidWorkflow(String),
    /// A permanent failure of the store, which a retry will not fix.
    #[error("{0}")]
    Store(String),
    /// A transient failure of the store. If it ended a write, that write may still have been committed.
    #[error("{0}")]
    Unavailable(String),
    /// A transient failure: another transaction holds a lock that the write needs.
    #[error("{0}")]
    Blocked(String),
    /// A transient failure that usually takes a person to end, such as a full disk.
    #[error("{0}")]
    Exhausted(String),
    #[error("there is no run {0:?} in this store; store.runs() lists the ones it has")]
    NoSuchRun(String),
    #[error("{0}")]
    RunConflict(String),
    #[error("{0}")]
    RunBusy(String),
    /// A worker may not take the run now, because of a limit or of an earlier run in its conversation.
    #[error("the run has to wait for its turn")]
    Limited { is_in_conversation: bool },
    #[error("{0}")]
    WorkflowChanged(String),
    #[error("{0}")]
    ContextRevoked(String),
    #[error("{0}")]
    InvalidAnswer(String),
    #[error("{0}")]
    AlreadyAnswered(String),
    #[error("{0}")]
    QuestionExpired(String),
    #[error("{0}")]
    NoSuchPending(String),
    /// A model call failed. The number is the HTTP status, if there was one.
    #[error("{0}")]
    Model(String, Option<u16>),
    #[error("{0}")]
    ReplyCutOff(String),
    #[error("{0}")]
    ReplyRefused(String),
    #[error("{0}")]
    QueryRefused(String),
    /// The database rejected a query, and this is its message.
    #[error("{0}")]
    QueryFailed(String),
    #[error("Perdure met a bug of its own ({0}); what was recorded is safe. Please report it")]
    Internal(String),
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Blocked(_) | Self::Exhausted(_))
    }

    pub fn is_store_failure(&self) -> bool {
        self.is_transient() || matches!(self, Self::Store(_))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Runs `work`, and turns a panic in it into an error.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a panic").into()))
    })
}

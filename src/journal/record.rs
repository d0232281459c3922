//! The records of a journal. The numbers in `#[n(..)]` are the stored format: add to them, never reuse one.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Gate, Name, Parent, Report};
use crate::value::{Blob, Patch};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Record {
    // The run's lifecycle.
    #[n(0)] Started(#[n(0)] Box<Start>),
    /// The entry's writer now owns the run. `retry` gives failed steps a fresh start.
    #[n(1)] Claimed { #[n(0)] process: Name, #[n(1)] lease: Millis, #[n(2)] retry: bool },
    #[n(2)] Heartbeat,
    /// The owner left, either to wait or because it was told to stop.
    #[n(3)] Released { #[n(0)] waiting: bool, #[n(1)] wake_at: Option<Millis> },
    #[n(4)] Completed { #[n(0)] output_key: Option<Name> },
    /// The run has failed. With `unwind`, the owner stays to undo the finished steps.
    #[n(5)] Failed { #[n(0)] failure: StepFailure, #[n(1)] unwind: bool },
    #[n(6)] Cancelled,
    #[n(7)] Replanned {
        #[n(0)] outline: Vec<OutlineNode>, #[n(1)] version: Option<Name>, #[n(2)] accepted: Option<Box<Accepted>>,
    },

    // Steps.
    /// With `is_declined`, the result stands for work that was not done. Here and below, `took` is the time from when
    /// the step's call was due until its reply.
    #[n(8)] Done {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] writes: Vec<Write>, #[n(3)] result: Option<ValueSource>,
        #[n(4)] undoable: bool, #[n(5)] is_declined: Option<bool>, #[n(6)] took: Option<Millis>,
    },
    #[n(9)] Skipped { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] missing: Option<Name> },
    /// An attempt has failed. `expired` holds the questions of `ctx.ask` whose expiry caused that, and the next attempt
    /// asks them again.
    #[n(10)] AttemptFailed {
        #[n(0)] failure: StepFailure, #[n(1)] then: AfterFailure, #[n(2)] expired: Option<Vec<Name>>,
        #[n(3)] took: Option<Millis>,
    },
    /// A checkpoint inside an agent. With `is_failure`, the value describes an exception.
    #[n(11)] Noted {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] name: Name, #[n(3)] value: Blob,
        #[n(4)] is_failure: Option<bool>,
    },
    #[n(12)] Decided { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] choice: Choice },
    #[n(13)] Undone { #[n(0)] step: Name },

    // Branches.
    #[n(14)] Forked { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] lanes: Lanes },
    /// An item of a `for_each` has failed, and its failure will be collected as its result.
    #[n(15)] Abandoned { #[n(0)] step: Name, #[n(1)] index: u32, #[n(2)] error: ErrorInfo },
    #[n(16)] Joined { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] join: Join },

    // People.
    #[n(17)] Asked {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] question: Box<Question>, #[n(3)] writes: Vec<Write>,
    },
    /// Under a quorum, `with` holds the others who had given this answer. `has_details` marks an answer to an approval
    /// that is no boolean.
    #[n(18)] Answered {
        #[n(0)] question: Name, #[n(1)] value: Blob, #[n(2)] by: Option<String>, #[n(3)] with: Option<Vec<String>>,
        #[n(4)] has_details: Option<bool>,
    },
    #[n(19)] Rejected { #[n(0)] question: Name, #[n(1)] reason: String },
    #[n(20)] Expired { #[n(0)] question: Name },

    // Timers and events.
    #[n(21)] Waiting { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] wait: Wait },
    #[n(22)] Sent { #[n(0)] event: Name, #[n(1)] value: Blob, #[n(2)] key: Option<String> },
    /// The oldest queued event of this name was used. A step in a race gives its `lane`, which may yet lose.
    #[n(23)] Received { #[n(0)] event: Name, #[n(1)] lane: Option<Lane> },

    // Steps that choose at run time.
    /// One round's decision. `memo` is the planner's own. The picks run in order, or with `is_parallel` in a fork.
    /// The round keeps the values that the keys in `pinned` have now, so that its memo need not hold a copy of them.
    #[n(24)] Planned {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] memo: Blob, #[n(3)] picks: Vec<Pick>,
        #[n(4)] writes: Vec<Write>, #[n(5)] is_parallel: Option<bool>, #[n(6)] pinned: Option<Vec<Name>>,
        #[n(7)] took: Option<Millis>,
    },
    /// The next pick has ended, and the lane's last result is its result. In a parallel round all the picks have ended,
    /// and their fork closes.
    #[n(25)] Returned { #[n(0)] step: Name, #[n(1)] lane: Option<Lane> },
    /// Marks the end of the records that a fork has inherited from the run `origin`. The items of the open `for_each`
    /// in `rebased` that have not begun see the writes too.
    #[n(27)] Branched {
        #[n(0)] origin: Name, #[n(1)] lane: Option<Lane>, #[n(2)] writes: Vec<Write>, #[n(3)] answers: Vec<Carried>,
        #[n(4)] rebased: Option<Name>,
    },
    #[n(26)] Used { #[n(0)] step: Name, #[n(1)] model: String, #[n(2)] tokens: Tokens },

    // The records from here on need format 2.
    /// The lane `winner` has won the race `step`, and gets the writes. `dropped` holds the other lanes' steps that were
    /// under way, and `label` is what people know the winner by.
    #[n(28)] Won {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] winner: Name, #[n(3)] label: Name,
        #[n(4)] writes: Vec<Write>, #[n(5)] dropped: Vec<Name>,
    },

    // Child runs.
    /// The step has decided on its child, which is yet to be started.
    #[n(29)] Spawned {
        #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] run_id: Name, #[n(3)] inputs: Vec<(Name, Blob)>,
    },
    /// The step's child has been started, or retried.
    #[n(30)] ChildStarted { #[n(0)] step: Name },
    #[n(31)] ChildEnded { #[n(0)] step: Name, #[n(1)] report: Box<Report> },
    /// The step's child has been cancelled, or its failure has been collected.
    #[n(32)] ChildDropped { #[n(0)] step: Name },
    /// The parent knows of this ending of the run.
    #[n(33)] Reported { #[n(0)] ending: u64 },

    /// The run can go on as soon as one of these gates has room.
    #[n(34)] Limited { #[n(0)] gates: Vec<Gate> },
    /// Follows `Cancelled` if a name or a reason was given.
    #[n(35)] CancelledBy { #[n(0)] by: Option<String>, #[n(1)] reason: Option<String> },
    /// Events for followers. They change nothing in the state.
    #[n(36)] Published { #[n(0)] events: Vec<PublishedEvent> },
    /// The run has been counted against its workflow's rates.
    #[n(37)] RateCounted,

    /// An answer that too few people have given so far. It replaces any earlier one under the same name.
    #[n(38)] Voted { #[n(0)] question: Name, #[n(1)] value: Blob, #[n(2)] by: String },
    /// The step's question has closed, and so does the fork of its `meanwhile`. `dropped` holds the steps that were
    /// under way in it.
    #[n(39)] MeanwhileEnded { #[n(0)] step: Name, #[n(1)] lane: Option<Lane>, #[n(2)] dropped: Vec<Name> },
}

impl Record {
    pub fn writes(&self) -> &[Write] {
        match self {
            Record::Done { writes, .. }
            | Record::Asked { writes, .. }
            | Record::Planned { writes, .. }
            | Record::Won { writes, .. }
            | Record::Branched { writes, .. } => writes,
            _ => &[],
        }
    }

    /// Whether a release that knows only format 1 would fail to read the record, or would misread it.
    pub(super) fn needs_format_2(&self) -> bool {
        use Record::*;
        let has_newer_kind =
            |outline: &[OutlineNode]| outline.iter().any(|node| matches!(node.kind, Kind::First | Kind::Child));
        let is_newer = match self {
            Started(start) => {
                let Start { priority, not_before, gate, parent, outline, .. } = &**start;
                priority.is_some()
                    || not_before.is_some()
                    || gate.is_some()
                    || parent.is_some()
                    || has_newer_kind(outline)
            }
            Replanned { outline, .. } => has_newer_kind(outline),
            Planned { is_parallel, pinned, .. } => is_parallel.is_some() || pinned.is_some(),
            Waiting { wait, .. } => wait.until.is_some() && wait.questions.is_some(),
            Forked { lanes, .. } => {
                matches!(lanes, Lanes::Racing(_) | Lanes::Meanwhile(_) | Lanes::Items { index: Some(_), .. })
            }
            Asked { question, .. } => question.quorum() > 1,
            Received { lane, .. } => lane.is_some(),
            Answered { has_details, .. } => has_details.is_some(),
            Branched { rebased, answers, .. } => {
                rebased.is_some() || answers.iter().any(|it| it.with.is_some() || it.question.has_details(&it.value))
            }
            Won { .. } | Spawned { .. } | ChildStarted { .. } | ChildEnded { .. } | ChildDropped { .. } => true,
            Reported { .. } | Limited { .. } | CancelledBy { .. } | Published { .. } | RateCounted => true,
            Voted { .. } | MeanwhileEnded { .. } => true,
            _ => false,
        };
        is_newer || self.writes().iter().any(|write| matches!(write.change, Change::Patch(_)))
    }
}

/// A conversation's memory is a journal of events under this workflow name, which no real workflow can have.
pub const CONVERSATION: &str = "perdure/conversation";
/// A schedule that catches up keeps the latest time that it has started in a journal under this workflow name.
pub const SCHEDULE: &str = "perdure/schedule";

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Start {
    #[n(0)] pub run_id: Name,
    #[n(1)] pub workflow: Name,
    #[n(2)] pub version: Option<Name>,
    #[n(3)] pub labels: Vec<(String, String)>,
    #[n(4)] pub inputs: Vec<(Name, Blob)>,
    #[n(5)] pub outline: Vec<OutlineNode>,
    #[n(6)] pub priority: Option<i32>,
    #[n(7)] pub not_before: Option<Millis>,
    /// The run's limits as its starter knew them. They only help workers to search, who apply those of their own code.
    #[n(8)] pub gate: Option<Gate>,
    #[n(9)] pub parent: Option<Parent>,
}

impl Start {
    /// Returns "conversation" or "schedule" for a journal that is no run.
    pub fn internal_kind(&self) -> Option<&'static str> {
        [CONVERSATION, SCHEDULE].into_iter().find(|name| **name == *self.workflow)?.strip_prefix("perdure/")
    }
}

/// An event that an agent's code or its model has sent, or the start of that code.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct PublishedEvent {
    #[n(0)] pub kind: Name,
    #[n(1)] pub path: Name,
    #[n(2)] pub attempt: u32,
    #[n(3)] pub is_repeat: bool,
    #[n(4)] pub data: Blob,
}

/// One step of a workflow, in a depth-first list. It lets a run be drawn and compared without its code.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[rustfmt::skip]
pub struct OutlineNode {
    #[n(0)] pub kind: Kind,
    #[n(1)] pub depth: u16,
    #[n(2)] pub name: Name,
    /// Which choice of its parent leads here.
    #[n(3)] pub arm: Option<Name>,
    /// The name in this run's records, where a rename made it differ.
    #[n(4)] pub recorded_as: Option<Name>,
    #[n(5)] pub undoable: Option<bool>,
}

impl OutlineNode {
    pub fn identity(&self) -> &Name {
        self.recorded_as.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cbor(index_only)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Kind {
    #[n(0)] Agent,
    #[n(1)] Sequence,
    #[n(2)] Workflow,
    #[n(3)] Loop,
    #[n(4)] When,
    #[n(5)] Switch,
    #[n(6)] Parallel,
    #[n(7)] ForEach,
    #[n(8)] Human,
    #[n(9)] Sleep,
    #[n(10)] WaitFor,
    #[n(11)] Planner,
    #[n(12)] LlmAgent,
    #[n(13)] First,
    #[n(14)] Child,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Kind::Agent => "agent",
            Kind::Sequence => "sequence",
            Kind::Workflow => "workflow",
            Kind::Loop => "loop",
            Kind::When => "when",
            Kind::Switch => "switch",
            Kind::Parallel => "parallel",
            Kind::ForEach => "for_each",
            Kind::Human => "human",
            Kind::Sleep => "sleep",
            Kind::WaitFor => "wait_for",
            Kind::Planner => "planner",
            Kind::LlmAgent => "llm_agent",
            Kind::First => "first",
            Kind::Child => "child",
        }
    }

    /// Whether this kind works in rounds, each of which is a step of its own: `name[0]`, `name[1]`.
    pub fn has_rounds(self) -> bool {
        matches!(self, Kind::Planner | Kind::LlmAgent)
    }

    /// Whether a child of this kind is its `meanwhile`, which has one pass for each time that its question opens.
    pub fn takes_meanwhile(self) -> bool {
        matches!(self, Kind::Human | Kind::Agent | Kind::Child)
    }

    /// Whether the steps inside this kind run in one pass after another.
    pub fn has_passes(self) -> bool {
        self == Kind::Loop || self.takes_meanwhile()
    }

    /// Whether the steps inside this kind have one more index than it has.
    pub fn adds_index(self) -> bool {
        self == Kind::ForEach || self.has_passes() || self.has_rounds()
    }
}

/// What `accept_changes` settled.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Accepted {
    /// Moved steps. Their records stand, but no longer say where the run is.
    #[n(0)] pub moved: Vec<Name>,
    /// Steps that the new plan does not reach. Their open questions are withdrawn.
    #[n(1)] pub removed: Vec<Name>,
    /// Steps whose name now belongs to a step of another kind, which starts afresh.
    #[n(2)] pub replaced: Vec<Name>,
    /// Open forks that lost a branch, innermost first. What they hold is merged now.
    #[n(3)] pub unforked: Vec<Name>,
    /// Classes whose stored values read as `Opaque` from here on.
    #[n(4)] pub opaque: Vec<String>,
}

/// A branch of a fork. Steps outside any fork have none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[rustfmt::skip]
pub struct Lane {
    #[n(0)] pub fork: Name,
    /// A parallel branch's first step, or an item's index.
    #[n(1)] pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Lanes {
    #[n(0)] Named(#[n(0)] Vec<Name>),
    /// `items_key` and `collect` serve only to show the items of a run without its code.
    #[n(1)] Items {
        #[n(0)] items: ValueSource, #[n(1)] item_key: Name, #[n(2)] items_key: Option<Name>,
        #[n(3)] collect: Option<Name>, #[n(4)] index: Option<ItemIndex>,
    },
    #[n(2)] Racing(#[n(0)] Vec<Name>),
    /// One lane, which lasts while this question is open.
    #[n(3)] Meanwhile(#[n(0)] Name),
}

/// The list of the items' index labels, and the key under which each item finds its own. It needs format 2.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct ItemIndex {
    #[n(0)] pub key: Name,
    #[n(1)] pub labels: Blob,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Join {
    #[n(0)] Merge(#[n(0)] Vec<Name>),
    #[n(1)] Collect { #[n(0)] collect: Option<Name>, #[n(1)] output_key: Option<Name> },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Write {
    #[n(0)] pub key: Name,
    #[n(1)] pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Change {
    #[n(0)] Set(#[n(0)] Blob),
    #[n(1)] Delete,
    /// Adds this list's items. Appends from parallel branches merge.
    #[n(2)] Append(#[n(0)] Blob),
    /// A `Set` to the old list followed by this list's items.
    #[n(3)] Extend(#[n(0)] Blob),
    /// A `Set` to the value that the key already had.
    #[n(4)] Keep,
    /// A `Set` to a value built from parts of the old one. It needs format 2.
    #[n(5)] Patch(#[n(0)] Box<Patch>),
}

/// A value, or the key that holds it, so that it is not stored twice.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum ValueSource {
    #[n(0)] Key(#[n(0)] Name),
    #[n(1)] Value(#[n(0)] Blob),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Choice {
    #[n(0)] Arm(#[n(0)] Name),
    /// A loop goes on in this pass: from its top, or `after` one of its steps.
    #[n(1)] Continue { #[n(0)] pass: u32, #[n(1)] after: Option<Name> },
    /// A loop ends: with its pass, or `after` one of its steps.
    #[n(2)] Exit { #[n(0)] after: Option<Name> },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Pick {
    /// The first named step of the child that was picked.
    #[n(0)] pub step: Name,
    #[n(1)] pub argument: Option<Blob>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Tokens {
    #[n(0)] pub input: u64,
    #[n(1)] pub output: u64,
}

impl Tokens {
    pub fn add(&mut self, more: Tokens) {
        (self.input, self.output) = (self.input.saturating_add(more.input), self.output.saturating_add(more.output));
    }
}

/// An answer from a fork's origin, to be used if the same question is asked.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Carried {
    #[n(0)] pub question: Question,
    #[n(1)] pub value: Blob,
    #[n(2)] pub by: Option<String>,
    #[n(3)] pub with: Option<Vec<String>>,
}

/// An exception, as plain data.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
#[rustfmt::skip]
pub struct ErrorInfo {
    #[serde(rename = "type")]
    #[n(0)] pub class: String,
    #[n(1)] pub message: String,
    #[n(2)] pub traceback: String,
}

impl ErrorInfo {
    pub fn new(class: &str, message: String) -> Self {
        Self { class: class.into(), message, traceback: String::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct StepFailure {
    #[n(0)] pub step: Name,
    #[n(1)] pub error: ErrorInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum AfterFailure {
    #[n(0)] Retry(#[n(0)] Millis),
    /// Hand the error to `on_error`.
    #[n(1)] Recover,
    #[n(2)] Stop,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Question {
    #[n(0)] pub id: Name,
    #[n(1)] pub prompt: String,
    #[n(2)] pub data: Vec<(Name, Blob)>,
    /// JSON Schema, as JSON.
    #[n(3)] pub schema: String,
    /// How the host finds the answer's type again.
    #[n(4)] pub answer_type: Option<String>,
    #[n(5)] pub deadline: Option<Millis>,
    /// The id given to `ctx.ask`. Without one, the answer is the step's result.
    #[n(6)] pub asked_as: Option<Name>,
    #[n(7)] pub form: Option<Box<Form>>,
}

/// How a question is answered, beyond its schema. Only `quorum` needs format 2.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Form {
    /// How many people have to give the same answer, if that is more than one.
    #[n(0)] pub quorum: Option<u32>,
    /// The value that fills the form.
    #[n(1)] pub initial: Option<Blob>,
    /// The answer's schema with more in it, such as the defaults of fields. The question's own schema has to stay the
    /// one that a run of format 1 has asked with.
    #[n(2)] pub schema: Option<String>,
    /// The answer once the deadline has passed.
    #[n(3)] pub default: Option<Blob>,
    /// For a tool's approval, the JSON Schema of the tool's arguments.
    #[n(4)] pub arguments_schema: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Wait {
    #[n(0)] pub until: Option<Millis>,
    #[n(1)] pub event: Option<Name>,
    #[n(2)] pub questions: Option<Awaited>,
}

/// An agent waits for any of the `open` questions, or for the timer of its `Wait`. The new ones among them follow as
/// `Asked`, and withdraw no other.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Awaited {
    #[n(0)] pub open: Vec<Name>,
    #[n(1)] pub withdrawn: Vec<Name>,
}

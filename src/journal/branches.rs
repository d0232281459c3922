//! The scope of every branch of a run, and how branches fork and join.

use std::sync::Arc;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{
    Change, ErrorInfo, Join, Lane, Lanes, LastResult, Millis, Name, Scope, Stored, TakenEvent, ValueSource, Write,
    map::Map,
    value_table::{ValueTable, shared},
};
use crate::value::Blob;

/// A record that the records before it make impossible.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inconsistent(pub String);

type Result<T> = std::result::Result<T, Inconsistent>;

#[derive(Clone, Debug, Default)]
pub struct Branches {
    root: Branch,
    forks: Map<Name, Fork>,
    forks_ever: u64,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
struct Branch {
    #[cbor(n(0), with = "shared")] scope: Arc<Scope>,
    /// The items that this branch has added, for each key that it has only appended to.
    #[n(1)] appended: Map<Name, Stored>,
    #[n(2)] last_result: LastResult,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
struct Fork {
    /// The fork's number, which is greater than that of any fork around it.
    #[n(0)] number: u64,
    #[n(1)] parent: Option<Lane>,
    #[cbor(skip)] base: Arc<Scope>,
    /// The fork's branches by lane. A lane appears here with its first write.
    #[n(2)] lanes: Map<Name, Branch>,
    #[n(3)] shape: Shape,
    /// What the engine has found out about a `for_each`'s items, so that the next owner need not walk them. It follows
    /// from the records. An item loses its mark when it makes progress, or one of its questions closes.
    #[n(4)] idle: Map<u32, Idle>,
}

/// Why an item has nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Idle {
    #[n(0)] Ended,
    /// The item waits for nothing but answers, at the longest until this time.
    #[n(1)] Asking(#[n(0)] Option<Millis>),
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
enum Shape {
    /// The lanes of a round are picked at run time, so their writes never keep a finished step from being recorded.
    #[n(0)] Parallel { #[n(0)] order: Vec<Name>, #[n(1)] writers: Map<Name, Vec<KeyWriter>>, #[n(2)] is_round: bool },
    #[n(1)] Items {
        #[cbor(n(0), with = "shared")] items: Arc<Vec<Blob>>, #[n(1)] item_key: Name,
        #[n(2)] failed: Map<u32, ErrorInfo>, #[n(3)] index: Option<IndexLabels>,
    },
    /// `taken` holds the events that each lane has received, which go back to their queues if it loses. The forks of
    /// the `dropped` steps close with the race.
    #[n(2)] Race {
        #[n(0)] winner: Option<Name>, #[n(1)] taken: Map<Name, Vec<TakenEvent>>, #[n(2)] dropped: Vec<Name>,
    },
    /// The fork's one lane lasts while the question is open, and leaves no writes.
    #[n(3)] Meanwhile { #[n(0)] question: Name },
}

/// Each item's index label, and the key under which the item finds it.
#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
struct IndexLabels {
    #[n(0)] key: Name,
    #[cbor(n(1), with = "shared")] labels: Arc<Vec<Blob>>,
}

#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
struct KeyWriter {
    #[n(0)] lane: Name,
    #[n(1)] sets: bool,
}

impl Branch {
    fn write(&mut self, key: &Name, change: &Change) -> Result<()> {
        let grow = |list, more| {
            Stored::grow(list, more).ok_or_else(|| Inconsistent(format!("it adds items to {key:?}, which is no list")))
        };
        let old = self.scope.get(key);
        let value = match change {
            Change::Set(blob) => Some(Stored::Whole(blob.clone())),
            Change::Delete => None,
            Change::Keep => old.cloned(),
            Change::Append(more) | Change::Extend(more) => Some(grow(old, more)?),
            Change::Patch(patch) => {
                let mismatch = || Inconsistent(format!("its patch of {key:?} was made for another value"));
                Some(old.and_then(|old| old.patch(patch)).ok_or_else(mismatch)?)
            }
        };
        match change {
            Change::Append(more) if self.appended.contains_key(key) || !self.scope.has_changed(key) => {
                let added = grow(self.appended.get(key), more)?;
                self.appended.insert_mut(key.clone(), added);
                Arc::make_mut(&mut self.scope).put(key.clone(), value);
            }
            _ => self.set(key, value),
        }
        Ok(())
    }

    fn set(&mut self, key: &Name, value: Option<Stored>) {
        self.appended.remove_mut(key);
        Arc::make_mut(&mut self.scope).put(key.clone(), value);
    }

    fn absorb(&mut self, other: Branch) -> Result<()> {
        for (key, value) in other.scope.changes() {
            // An earlier lane of a round may have replaced the list with something else.
            match other.appended.get(key).filter(|_| self.scope.get(key).is_none_or(Stored::is_list)) {
                Some(added) => self.write(key, &Change::Append(added.blob()))?,
                None => self.set(key, value.cloned()),
            }
        }
        if other.last_result.value.is_some() {
            self.last_result = other.last_result;
        }
        Ok(())
    }
}

impl Fork {
    fn untouched(&self, lane: &str) -> Branch {
        let mut scope = Scope::over(self.base.clone());
        if let Shape::Items { items, item_key, index, .. } = &self.shape {
            let own = |all: &[Blob]| lane.parse().ok().and_then(|at: usize| all.get(at)).cloned().map(Stored::Whole);
            scope.put(item_key.clone(), own(items));
            index.iter().for_each(|index| scope.put(index.key.clone(), own(&index.labels)));
        }
        Branch { scope: Arc::new(scope), ..Branch::default() }
    }

    fn take(&mut self, lane: &str) -> Branch {
        self.lanes.take(lane).unwrap_or_else(|| self.untouched(lane))
    }

    /// Returns an item's value of `key`, or else its last result.
    fn result(&self, index: u32, key: Option<&Name>) -> Option<Blob> {
        let lane = index.to_string();
        let branch = self.lanes.get(&*lane).cloned().unwrap_or_else(|| self.untouched(&lane));
        key.map_or(branch.last_result.value.as_ref(), |key| branch.scope.get(key)).map(Stored::blob)
    }

    fn collect(&self, key: Option<&Name>) -> Blob {
        let Shape::Items { items, failed, .. } = &self.shape else { return Blob::list_of(&[]) };
        let results = (0..).zip(items.iter()).map(|(index, item): (u32, _)| match failed.get(&index) {
            Some(error) => Blob::failed(item, &error.class, &error.message),
            None => self.result(index, key).unwrap_or_else(Blob::none),
        });
        Blob::list_of(&results.collect::<Vec<_>>())
    }
}

impl Branches {
    pub fn scope(&self, lane: Option<&Lane>) -> Arc<Scope> {
        let Some((lane, fork)) = lane.and_then(|lane| Some((lane, self.forks.get(&lane.fork)?))) else {
            return self.root.scope.clone();
        };
        fork.lanes.get(&lane.name).map_or_else(|| fork.untouched(&lane.name).scope, |branch| branch.scope.clone())
    }

    pub fn last_result(&self) -> Option<&Stored> {
        self.root.last_result.value.as_ref()
    }

    /// The run's scope with what its open parallel branches have written so far.
    pub fn merged(&self) -> Arc<Scope> {
        if self.forks.is_empty() {
            return self.root.scope.clone();
        }
        let mut merged = self.clone();
        // A fork that fails to merge is ignored, since the result is only for display.
        self.open_forks().into_iter().rev().for_each(|fork| drop(merged.unfork(&fork)));
        merged.root.scope
    }

    /// Returns the values of every scope that a step may still read, with the items not yet begun.
    pub fn live_values(&self) -> Vec<(Name, Blob)> {
        let lanes = self.forks.values().flat_map(|fork| fork.lanes.values());
        let changes = [&self.root].into_iter().chain(lanes).flat_map(|branch| branch.scope.changes());
        let mut values: Vec<_> = changes.filter_map(|(key, value)| Some((key.clone(), value?.blob()))).collect();
        for fork in self.forks.values() {
            if let Shape::Items { items, item_key, index, .. } = &fork.shape {
                values.push((item_key.clone(), Blob::list_of(items)));
                values.extend(index.iter().map(|index| (index.key.clone(), Blob::list_of(&index.labels))));
            }
        }
        values
    }

    pub fn is_open(&self, fork: &str) -> bool {
        self.forks.contains_key(fork)
    }

    /// Returns the open forks, each after those that enclose it.
    pub fn open_forks(&self) -> Vec<Name> {
        let mut forks: Vec<_> = self.forks.keys().cloned().collect();
        forks.sort_by_key(|id| self.forks[id].number);
        forks
    }

    /// Returns this lane and those that it is in, innermost first.
    fn lanes_around<'a>(&'a self, lane: Option<&'a Lane>) -> impl Iterator<Item = &'a Lane> {
        std::iter::successors(lane, |lane| self.forks.get(&lane.fork)?.parent.as_ref())
    }

    pub fn winner(&self, race: &str) -> Option<&Name> {
        match &self.forks.get(race)?.shape {
            Shape::Race { winner, .. } => winner.as_ref(),
            _ => None,
        }
    }

    /// Whether this lane, or one that it is in, has lost a race that is still open.
    pub fn has_lost(&self, lane: Option<&Lane>) -> bool {
        self.lanes_around(lane).any(|lane| self.winner(&lane.fork).is_some_and(|winner| *winner != lane.name))
    }

    /// Returns the questions in whose `meanwhile` this lane is, innermost first.
    pub fn questions_around<'a>(&'a self, lane: Option<&'a Lane>) -> impl Iterator<Item = &'a Name> {
        self.lanes_around(lane).filter_map(|lane| match &self.forks.get(&lane.fork)?.shape {
            Shape::Meanwhile { question } => Some(question),
            _ => None,
        })
    }

    /// Closes the forks of these steps, and keeps nothing of their lanes.
    pub(super) fn discard<'a>(&mut self, steps: impl IntoIterator<Item = &'a Name>) {
        steps.into_iter().for_each(|step| _ = self.forks.remove_mut(step));
    }

    /// Applies `change` to the events that have been taken in this lane, once for each race around it.
    fn change_taken(&mut self, lane: Option<&Lane>, change: impl Fn(&mut Vec<TakenEvent>)) {
        for Lane { fork, name } in self.lanes_around(lane).cloned().collect::<Vec<_>>() {
            if let Some(Fork { shape: Shape::Race { taken, .. }, .. }) = self.forks.get_mut(&fork) {
                change(taken.get_or_default(&name));
            }
        }
    }

    pub(super) fn note_taken(&mut self, lane: Option<&Lane>, event: &TakenEvent) {
        self.change_taken(lane, |taken| taken.push(event.clone()));
    }

    /// Decides a race, and returns the events that its other lanes had taken.
    pub(super) fn win(&mut self, race: &Name, lane: &Name, losers: &[Name]) -> Result<Vec<TakenEvent>> {
        let Some(Fork { parent, shape: Shape::Race { winner: winner @ None, taken, dropped }, .. }) =
            self.forks.get_mut(race)
        else {
            return Err(Inconsistent(format!("{race:?} is no race, or has a winner")));
        };
        (*winner, *dropped) = (Some(lane.clone()), losers.to_vec());
        let lost: Vec<_> = taken.iter().filter(|(name, _)| *name != lane).flat_map(|(_, it)| it.clone()).collect();
        let is_lost = |event: &TakenEvent| lost.iter().any(|it| (&it.event, it.number) == (&event.event, event.number));
        let parent = parent.clone();
        self.change_taken(parent.as_ref(), |taken| taken.retain(|event| !is_lost(event)));
        Ok(lost)
    }

    /// Lets the lanes of a fork that have not begun see what has been written around it since it opened.
    pub(super) fn rebase(&mut self, id: &Name) {
        let base = self.forks.get(id).map(|fork| self.scope(fork.parent.as_ref()));
        self.forks.get_mut(id).into_iter().zip(base).for_each(|(fork, base)| fork.base = base);
    }

    /// Returns each item of an open `for_each`, with its error if that was collected, and its result so far.
    pub fn items(&self, id: &str, collect: Option<&Name>) -> Vec<(Blob, Option<ErrorInfo>, Option<Blob>)> {
        let Some(fork @ Fork { shape: Shape::Items { items, failed, .. }, .. }) = self.forks.get(id) else {
            return Vec::new();
        };
        let item =
            |(index, item): (u32, &Blob)| (item.clone(), failed.get(&index).cloned(), fork.result(index, collect));
        (0..).zip(items.iter()).map(item).collect()
    }

    /// Returns the items that this lane is or is in, innermost first, each as its fork and its index.
    pub fn items_around<'a>(&'a self, lane: Option<&'a Lane>) -> impl Iterator<Item = (&'a Name, u32)> {
        let lanes = self.lanes_around(lane);
        let is_item =
            |lane: &&Lane| matches!(self.forks.get(&lane.fork), Some(Fork { shape: Shape::Items { .. }, .. }));
        lanes.filter(is_item).filter_map(|lane| Some((&lane.fork, lane.name.parse().ok()?)))
    }

    pub fn idle(&self, fork: &str, index: u32) -> Option<Idle> {
        self.forks.get(fork)?.idle.get(&index).copied()
    }

    pub fn mark_idle(&mut self, fork: &str, index: u32, idle: Idle) {
        if let Some(fork) = self.forks.get_mut(fork) {
            fork.idle.insert_mut(index, idle);
        }
    }

    pub(super) fn unmark_items_around(&mut self, lane: Option<&Lane>) {
        let marked = self.items_around(lane).filter(|(fork, index)| self.idle(fork, *index).is_some());
        for (fork, index) in marked.map(|(fork, index)| (fork.clone(), index)).collect::<Vec<_>>() {
            self.forks.get_mut(&fork).map(|fork| fork.idle.remove_mut(&index));
        }
    }

    pub fn unmark_all(&mut self) {
        self.forks = self.forks.filter_map(|_, fork| Some(Fork { idle: Map::default(), ..fork.clone() }));
    }

    /// The lanes of a fork that hold writes or a result.
    pub fn used_lanes(&self, fork: &str) -> impl Iterator<Item = &Name> {
        self.forks.get(fork).into_iter().flat_map(|fork| fork.lanes.keys())
    }

    /// The first of `writes` that another parallel branch has written too, and that branch.
    pub fn conflict<'a>(&'a self, mut lane: Option<&'a Lane>, writes: &'a [Write]) -> Option<(&'a Name, &'a Name)> {
        while let Some(Lane { fork, name }) = lane {
            let Fork { parent, shape, .. } = self.forks.get(fork)?;
            lane = parent.as_ref();
            let (writers, is_round) = match shape {
                Shape::Parallel { writers, is_round, .. } => (writers, is_round),
                Shape::Race { .. } => continue,
                Shape::Items { .. } | Shape::Meanwhile { .. } => break,
            };
            for Write { key, change } in writes.iter().filter(|_| !is_round) {
                let sets = !matches!(change, Change::Append(_));
                let mut others = writers.get(key).into_iter().flatten().filter(|writer| writer.lane != *name);
                if let Some(other) = others.find(|other| sets || other.sets) {
                    return Some((key, &other.lane));
                }
            }
        }
        None
    }

    fn note_writer(&mut self, lane: Option<&Lane>, key: &Name, sets: bool) {
        let mut lane = lane.cloned();
        while let Some(Lane { fork, name }) = lane {
            let Some(Fork { parent, shape, .. }) = self.forks.get_mut(&fork) else { return };
            lane = parent.clone();
            let writers = match shape {
                Shape::Parallel { writers, .. } => writers.get_or_default(key),
                Shape::Race { .. } => continue,
                Shape::Items { .. } | Shape::Meanwhile { .. } => return,
            };
            match writers.iter_mut().find(|writer| writer.lane == name) {
                Some(writer) => writer.sets |= sets,
                None => writers.push(KeyWriter { lane: name, sets }),
            }
        }
    }

    fn branch(&mut self, lane: Option<&Lane>) -> Result<&mut Branch> {
        let Some(Lane { fork, name }) = lane else { return Ok(&mut self.root) };
        let fork = self.forks.get_mut(fork).ok_or_else(|| Inconsistent(format!("{fork:?} has no open branches")))?;
        let untouched = (!fork.lanes.contains_key(name)).then(|| fork.untouched(name));
        Ok(fork.lanes.get_or_insert_with(name, || untouched.unwrap_or_default()))
    }

    pub(super) fn write(&mut self, lane: Option<&Lane>, writes: &[Write]) -> Result<()> {
        for Write { key, change } in writes {
            self.branch(lane)?.write(key, change)?;
            self.note_writer(lane, key, !matches!(change, Change::Append(_)));
        }
        Ok(())
    }

    fn resolve(&self, lane: Option<&Lane>, outcome: &ValueSource) -> Stored {
        match outcome {
            ValueSource::Key(key) => self.scope(lane).get(key).cloned().unwrap_or_else(|| Stored::Whole(Blob::none())),
            ValueSource::Value(blob) => Stored::Whole(blob.clone()),
        }
    }

    pub(super) fn set_result(
        &mut self,
        lane: Option<&Lane>,
        outcome: &ValueSource,
        details: LastResult,
    ) -> Result<Stored> {
        let result = self.resolve(lane, outcome);
        self.branch(lane)?.last_result = LastResult { value: Some(result.clone()), ..details };
        Ok(result)
    }

    pub(super) fn take_result(&mut self, lane: Option<&Lane>) -> Result<LastResult> {
        Ok(std::mem::take(&mut self.branch(lane)?.last_result))
    }

    /// Merges the fork of a parallel round, in which a later lane's write wins. Returns the result of each lane, and
    /// the keys at which the lanes' writes conflict.
    pub(super) fn gather(&mut self, id: &Name, into: Option<&Lane>) -> Result<(Vec<LastResult>, Vec<Name>)> {
        let Some(Fork { shape: Shape::Parallel { order, writers, .. }, .. }) = self.forks.get(id) else {
            return Err(Inconsistent(format!("the picks of {id:?} were not forked")));
        };
        let conflicts = |key: &&Name| writers[*key].len() > 1 && writers[*key].iter().any(|writer| writer.sets);
        let (order, keys) = (order.clone(), writers.keys().filter(conflicts).cloned().collect());
        let take = |name: &Name| self.take_result(Some(&Lane { fork: id.clone(), name: name.clone() }));
        let results = order.iter().map(take).collect::<Result<_>>()?;
        self.join(id, into, &Join::Merge(order))?;
        Ok((results, keys))
    }

    /// Opens a fork, and returns its number of lanes.
    pub(super) fn fork(&mut self, id: &Name, parent: Option<&Lane>, lanes: &Lanes, is_round: bool) -> Result<usize> {
        if self.is_open(id) || parent.is_some_and(|parent| !self.is_open(&parent.fork)) {
            return Err(Inconsistent(format!("{id:?} forks twice, or inside a fork that is not open")));
        }
        let (count, shape) = match lanes {
            Lanes::Named(order) => {
                (order.len(), Shape::Parallel { order: order.clone(), writers: Map::default(), is_round })
            }
            Lanes::Racing(lanes) => {
                (lanes.len(), Shape::Race { winner: None, taken: Map::default(), dropped: Vec::new() })
            }
            Lanes::Meanwhile(question) => (1, Shape::Meanwhile { question: question.clone() }),
            Lanes::Items { items, item_key, index, .. } => {
                let items = self.resolve(parent, items).blob().items();
                let items = items.ok_or_else(|| Inconsistent(format!("the items of {id:?} are no list")))?;
                let index = index.as_ref().map(|index| IndexLabels {
                    key: index.key.clone(),
                    labels: index.labels.items().unwrap_or_default().into(),
                });
                let (item_key, failed) = (item_key.clone(), Map::default());
                (items.len(), Shape::Items { items: items.into(), item_key, failed, index })
            }
        };
        self.forks_ever += 1;
        let (number, base) = (self.forks_ever, self.scope(parent));
        let fork = Fork { number, parent: parent.cloned(), base, lanes: Map::default(), shape, idle: Map::default() };
        self.forks.insert_mut(id.clone(), fork);
        Ok(count)
    }

    pub(super) fn abandon(&mut self, id: &Name, index: u32, error: &ErrorInfo) {
        if let Some(Fork { shape: Shape::Items { failed, .. }, .. }) = self.forks.get_mut(id) {
            failed.insert_mut(index, error.clone());
        }
    }

    /// Closes a fork, and returns the collected list if the join makes one.
    pub(super) fn join(&mut self, id: &Name, into: Option<&Lane>, join: &Join) -> Result<Option<Stored>> {
        let mut fork = self.forks.take(id).ok_or_else(|| Inconsistent(format!("{id:?} was not forked")))?;
        if matches!(&fork.shape, Shape::Items { failed, .. } if !failed.is_empty()) {
            self.drop_orphans();
        } else if let Shape::Race { dropped, .. } = &fork.shape {
            self.discard(dropped);
        }
        match join {
            Join::Merge(order) => {
                let target = self.branch(into)?;
                order.iter().try_for_each(|lane| target.absorb(fork.take(lane)))?;
                Ok(None)
            }
            Join::Collect { collect, output_key } => {
                let list = fork.collect(collect.as_ref());
                if let Some(key) = output_key {
                    self.write(into, &[Write { key: key.clone(), change: Change::Set(list.clone()) }])?;
                }
                self.set_result(into, &ValueSource::Value(list), LastResult::default()).map(Some)
            }
        }
    }

    /// Removes the forks inside abandoned items, since those never join.
    fn drop_orphans(&mut self) {
        for id in self.open_forks() {
            if self.forks[&id].parent.as_ref().is_some_and(|parent| !self.is_open(&parent.fork)) {
                self.forks.remove_mut(&id);
            }
        }
    }

    /// Closes a fork before its time. Parallel branches and a race's winner keep their writes, and items leave none.
    pub(super) fn unfork(&mut self, id: &Name) -> Result<()> {
        let Some(mut fork) = self.forks.take(id) else { return Ok(()) };
        let order = match fork.shape.clone() {
            Shape::Parallel { mut order, .. } => {
                let added_later: Vec<_> = fork.lanes.keys().filter(|lane| !order.contains(lane)).cloned().collect();
                order.extend(added_later);
                order
            }
            Shape::Race { winner: Some(winner), .. } => vec![winner],
            Shape::Race { .. } | Shape::Items { .. } | Shape::Meanwhile { .. } => return Ok(()),
        };
        let parent = fork.parent.clone().filter(|parent| self.is_open(&parent.fork));
        let target = self.branch(parent.as_ref())?;
        order.iter().try_for_each(|lane| target.absorb(fork.take(lane)))
    }
}

/// A fork's base is written only if it is not the scope of the lane that the fork is in, which it nearly always is.
impl<C: AsMut<ValueTable>> Encode<C> for Branches {
    fn encode<W: encode::Write>(
        &self,
        to: &mut Encoder<W>,
        context: &mut C,
    ) -> std::result::Result<(), encode::Error<W::Error>> {
        let with_base = |id: Name| {
            let fork = &self.forks[&id];
            let is_implied = fork.base.is_same_as(&self.scope(fork.parent.as_ref()));
            (id, fork, (!is_implied).then(|| fork.base.flattened()))
        };
        let forks: Vec<_> = self.open_forks().into_iter().map(with_base).collect();
        (&self.root, forks, self.forks_ever).encode(to, context)
    }
}

impl<'b, C: AsMut<ValueTable>> Decode<'b, C> for Branches {
    fn decode(from: &mut Decoder<'b>, context: &mut C) -> std::result::Result<Self, decode::Error> {
        let (root, forks, forks_ever): (_, Vec<(Name, Fork, Option<Scope>)>, _) = from.decode_with(context)?;
        let mut branches = Self { root, forks: Map::default(), forks_ever };
        for (id, mut fork, base) in forks {
            fork.base = base.map_or_else(|| branches.scope(fork.parent.as_ref()), Arc::new);
            for name in fork.lanes.keys().cloned().collect::<Vec<_>>() {
                let lane = fork.lanes.get_or_default(&name);
                Arc::make_mut(&mut lane.scope).base = Some(fork.base.clone());
            }
            branches.forks.insert_mut(id, fork);
        }
        Ok(branches)
    }
}

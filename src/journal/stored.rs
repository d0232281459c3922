//! Values in a scope, and the changes that lead from one version of a value to the next.

use std::sync::Arc;

use super::Change;
use crate::value::{Base, Blob, ListParts, Patch, Patched};

/// A value in a scope. A list that grew, and a value that was patched, share bytes with their earlier versions.
#[derive(Clone, Debug)]
pub enum Stored {
    Whole(Blob),
    Grown(Arc<Growth>),
    Patched(Arc<Patched>),
}

pub struct Growth {
    earlier: Option<Arc<Growth>>,
    added: ListParts,
    count: u64,
    size: usize,
}

impl Stored {
    pub fn blob(&self) -> Blob {
        match self {
            Stored::Whole(blob) => blob.clone(),
            Stored::Grown(growth) => Blob::list(growth.count, growth.bodies()),
            Stored::Patched(patched) => patched.blob(),
        }
    }

    /// About how many bytes the value has. It is known without assembling them.
    pub fn size(&self) -> usize {
        match self {
            Stored::Whole(blob) => blob.bytes().len(),
            Stored::Grown(growth) => growth.size,
            Stored::Patched(patched) => patched.size(),
        }
    }

    pub fn is_list(&self) -> bool {
        match self {
            Stored::Whole(blob) => blob.list_parts().is_some(),
            Stored::Grown(_) => true,
            Stored::Patched(patched) => patched.is_list(),
        }
    }

    fn growth(&self) -> Option<Arc<Growth>> {
        if let Stored::Grown(growth) = self {
            return Some(growth.clone());
        }
        let added = self.blob().list_parts()?;
        Some(Arc::new(Growth { earlier: None, count: added.count, size: added.body.len(), added }))
    }

    /// Returns `list` with the items of `more` after it, or `None` unless both are lists.
    pub fn grow(list: Option<&Stored>, more: &Blob) -> Option<Stored> {
        let added = more.list_parts()?;
        let earlier = match list {
            Some(Stored::Patched(list)) => return list.append(added).map(Stored::compacted),
            Some(list) => Some(list.growth()?),
            None => None,
        };
        let count = added.count + earlier.as_ref().map_or(0, |growth| growth.count);
        let size = added.body.len() + earlier.as_ref().map_or(0, |growth| growth.size);
        Some(Stored::Grown(Arc::new(Growth { earlier, added, count, size })))
    }

    /// Returns the patched value, or `None` if the patch was made for other bytes.
    pub fn patch(&self, patch: &Patch) -> Option<Stored> {
        let base = match self {
            Stored::Patched(patched) => Base::Patched(patched.clone()),
            other => Base::Whole(other.blob()),
        };
        Patched::new(base, patch).map(Stored::compacted)
    }

    fn compacted(patched: Patched) -> Stored {
        if patched.is_wasteful() { Stored::Whole(patched.blob()) } else { Stored::Patched(Arc::new(patched)) }
    }

    /// A small change that turns this value into `new`.
    pub fn change_to(&self, new: Blob) -> Change {
        match self {
            Stored::Patched(patched) => return Stored::Whole(patched.blob()).change_to(new),
            Stored::Whole(old) if *old == new => return Change::Keep,
            _ => {}
        }
        if let Some(items) = self.new_items(&new) {
            return Change::Extend(items);
        }
        Patch::between(self.blob().bytes(), new.bytes()).map_or(Change::Set(new), |patch| Change::Patch(patch.into()))
    }

    /// Returns the items that `new` adds to this list, if it only adds. Items delimit themselves, so a prefix of the
    /// bytes is a prefix of the list.
    fn new_items(&self, new: &Blob) -> Option<Blob> {
        let (old, new) = (self.growth()?, new.list_parts()?);
        let rest = old.bodies().into_iter().try_fold(&new.body[..], |rest, body| rest.strip_prefix(body))?;
        Some(Blob::list(new.count.checked_sub(old.count)?, [rest]))
    }
}

impl Growth {
    fn bodies(&self) -> Vec<&[u8]> {
        let newest_first = std::iter::successors(Some(self), |growth| growth.earlier.as_deref());
        let mut bodies: Vec<_> = newest_first.map(|growth| &growth.added.body[..]).collect();
        bodies.reverse();
        bodies
    }
}

impl Drop for Growth {
    /// Drops the chain in a loop, since the default would recurse once for every append.
    fn drop(&mut self) {
        let mut next = self.earlier.take();
        while let Some(mut growth) = next.and_then(Arc::into_inner) {
            next = growth.earlier.take();
        }
    }
}

impl std::fmt::Debug for Growth {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "a list of {}", self.count)
    }
}

#[cfg(test)]
mod patch_tests;

#[cfg(test)]
mod tests {
    use super::*;

    fn list(items: &[u8]) -> Blob {
        Blob::list(items.len() as u64, [items])
    }

    #[test]
    fn only_new_items_are_a_change() {
        let old = Stored::grow(Some(&Stored::Whole(list(&[1]))), &list(&[2])).unwrap();
        assert_eq!(old.change_to(list(&[1, 2, 3])), Change::Extend(list(&[3])));
        assert_eq!(old.change_to(list(&[1, 3, 3])), Change::Set(list(&[1, 3, 3])));
        assert_eq!(old.change_to(list(&[1])), Change::Set(list(&[1])));
        assert_eq!(Stored::Whole(list(&[1])).change_to(list(&[1])), Change::Keep);
    }

    #[test]
    fn a_long_history_drops_without_recursion() {
        let grown = (0..200_000).fold(None, |list_so_far, _| Stored::grow(list_so_far.as_ref(), &list(&[1])));
        assert_eq!(grown.unwrap().blob().list_parts().unwrap().count, 200_000);
    }
}

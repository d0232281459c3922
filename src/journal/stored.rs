use std::sync::Arc;

use super::Change;
use crate::value::{Blob, ListParts};

/// A value in a scope. A list that grew shares its older items with every earlier version.
#[derive(Clone, Debug)]
pub enum Stored {
    Whole(Blob),
    Grown(Arc<Growth>),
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
        }
    }

    /// About how many bytes the value has. It is known without assembling them.
    pub fn size(&self) -> usize {
        match self {
            Stored::Whole(blob) => blob.bytes().len(),
            Stored::Grown(growth) => growth.size,
        }
    }

    pub fn is_list(&self) -> bool {
        match self {
            Stored::Whole(blob) => blob.list_parts().is_some(),
            Stored::Grown(_) => true,
        }
    }

    fn growth(&self) -> Option<Arc<Growth>> {
        match self {
            Stored::Whole(blob) => blob
                .list_parts()
                .map(|added| Arc::new(Growth { earlier: None, count: added.count, size: added.body.len(), added })),
            Stored::Grown(growth) => Some(growth.clone()),
        }
    }

    /// Returns `list` with the items of `more` after it, or `None` unless both are lists.
    pub fn grow(list: Option<&Stored>, more: &Blob) -> Option<Stored> {
        let added = more.list_parts()?;
        let earlier = match list {
            Some(list) => Some(list.growth()?),
            None => None,
        };
        let count = added.count + earlier.as_ref().map_or(0, |growth| growth.count);
        let size = added.body.len() + earlier.as_ref().map_or(0, |growth| growth.size);
        Some(Stored::Grown(Arc::new(Growth { earlier, added, count, size })))
    }

    /// The smallest change that turns this value into `new`.
    pub fn change_to(&self, new: Blob) -> Change {
        if matches!(self, Stored::Whole(old) if *old == new) {
            return Change::Keep;
        }
        self.new_items(&new).map_or(Change::Set(new), Change::Extend)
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

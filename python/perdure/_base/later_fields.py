"""Marks a field that was added to a public dataclass after its release.

Such a field is not stored while it has its default. A value then has the same stored form in every release, which the
checks for a repeated start, answer or question compare.
"""

from types import MappingProxyType

#: The `metadata` of such a field.
LATER_FIELD = MappingProxyType({"perdure": "later field"})

#: The `metadata` of such a field that the value can do without. It is stored among the instance's notes, which an
#: earlier release passes over, whereas that release refuses a field that it does not know.
LATER_NOTE = MappingProxyType({"perdure": "later note"})

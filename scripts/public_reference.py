"""A Griffe extension that keeps private names out of the manual's reference.

Everything public is defined in a private module, and signatures use private type aliases, constants and base classes.
A reader can look none of those up, so each is replaced by its public name or by what it stands for.
"""

import dataclasses
from itertools import takewhile

import griffe


class PublicReference(griffe.Extension):
    def on_package(self, *, pkg, **_):
        self.package = pkg
        exports = list(exports_of(pkg))
        self.public_paths = {export.canonical_path: export.path for export in exports}
        objects = [export.final_target if export.is_alias else export for export in exports]
        classes = [each for each in objects if each.is_class]
        members = [
            member.final_target if member.is_alias else member
            for cls in classes
            for name, member in cls.all_members.items()
            if not name.startswith("_") or name == "__init__"
        ]
        # Classes share their inherited members, and each is rewritten once.
        for each in {each.path: each for each in objects + members}.values():
            self.rewrite(each)
        for cls, order in [(cls, cls.mro()) for cls in classes]:
            self.skip_private_bases(cls, order)
        for cls in classes:
            hide_private_constructor(cls)
        for function in [each for each in objects + members if each.is_function]:
            function.parameters = griffe.Parameters(*(p for p in function.parameters if not p.name.startswith("_")))

    def rewrite(self, obj):
        if obj.is_attribute and not obj.docstring:
            obj.docstring = comment_above(obj)
        if obj.is_attribute:
            obj.annotation, obj.value = self.public(obj.annotation), self.public(obj.value)
        elif obj.is_function:
            for function in [obj, *(obj.overloads or [])]:
                function.returns = self.public(function.returns)
                for parameter in function.parameters:
                    parameter.annotation = self.public(parameter.annotation)
                    parameter.default = self.public(parameter.default)
        for section in obj.docstring.parsed if obj.docstring else []:
            if isinstance(section, griffe.DocstringSectionParameters):
                section.value = [item for item in section.value if not item.name.startswith("_")]
            for item in section.value if isinstance(section.value, list) else []:
                item.annotation = self.public(item.annotation)
                if isinstance(item, griffe.DocstringParameter):
                    item.default = self.public(item.default)

    def public(self, expression):
        """Returns a copy of the expression that refers to no private module."""
        if isinstance(expression, list | tuple):
            return [self.public(each) for each in expression]
        if isinstance(expression, griffe.ExprAttribute) and self.find(expression.canonical_path):
            expression = expression.last
        if isinstance(expression, griffe.ExprName):
            return self.public_name(expression)
        if isinstance(expression, griffe.ExprKeyword):
            return griffe.ExprKeyword(expression.name, self.public(expression.value))
        if isinstance(expression, griffe.Expr):
            fields = {field.name: getattr(expression, field.name) for field in dataclasses.fields(expression)}
            return dataclasses.replace(expression, **{name: self.public(value) for name, value in fields.items()})
        return expression

    def public_name(self, name):
        # A docstring may name an error that its module does not import.
        target = self.find(name.canonical_path) or self.find(f"{self.package.name}.{name.canonical_path}")
        if target is None:
            return name
        if target.path in self.public_paths:
            return reference(self.public_paths[target.path])
        if not target.is_attribute:
            return "..." if name.name.startswith("_") else name.name
        if "TypeVar(" in str(target.value) or "ParamSpec(" in str(target.value):
            return name.name
        # An instance of a private class only marks an argument that was left out.
        return "..." if str(target.value).startswith("_") else self.public(target.value)

    def find(self, path):
        """Returns the class, function or attribute of this package that has the path, if there is one."""
        try:
            found = self.package.modules_collection[path]
        except (KeyError, griffe.AliasResolutionError):
            return None
        try:
            found = found.final_target if found.is_alias else found
        except griffe.AliasResolutionError:
            return griffe.Class(found.name)  # It comes from another package, through one of this package's modules.
        return None if found.is_module else found

    def skip_private_bases(self, cls, order):
        """Gives the class the members of its private bases, and names its nearest public base in their place."""
        private = list(takewhile(lambda base: base.path not in self.public_paths, order))
        for name, member in cls.inherited_members.items():
            if member.final_target.parent in private:
                cls.members[name] = member
        if private:
            nearest = [reference(self.public_paths[base.path]) for base in order[len(private) :][:1]]
            cls.bases = nearest + [base for base in cls.bases if not self.find(base.canonical_path)]
        cls.bases = self.public(cls.bases)


def exports_of(module):
    yield from (module[str(name)] for name in module.exports or [] if not str(name).startswith("_"))
    for name, member in module.members.items():
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from exports_of(member)


def reference(path):
    module, _, name = path.rpartition(".")
    return griffe.ExprName(name, parent=module)


def comment_above(attribute):
    """Returns the `#:` comment above an attribute as its docstring."""
    above = attribute.lines_collection[attribute.filepath][: attribute.lineno - 1]
    lines = list(takewhile(lambda line: line.startswith("#:"), map(str.strip, reversed(above))))
    return griffe.Docstring(" ".join(line[2:].strip() for line in reversed(lines)), parent=attribute) if lines else None


def hide_private_constructor(cls):
    """Hides the constructor of a class that only Perdure instantiates, whose docstring describes no arguments."""
    constructor = cls.members.get("__init__")
    if constructor is None or any(each.docstring and "Args:" in each.docstring.value for each in (cls, constructor)):
        return
    if "dataclass" not in cls.labels or any(parameter.name.startswith("_") for parameter in constructor.parameters):
        del cls.members["__init__"]

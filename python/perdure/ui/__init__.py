"""A web inbox for open questions, and pages for runs. Needs `pip install 'perdure[ui]'`."""

try:
    import python_multipart  # noqa: F401 - Starlette would miss it only at the first answer.

    from ._app import create_app
    from ._viewers import Viewer
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"the UI needs {error.name}: pip install 'perdure[ui]'", name=error.name) from error

__all__ = ["Viewer", "create_app"]

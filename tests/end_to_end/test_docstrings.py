"""Every public name is documented, and the examples in its docstring run."""

import doctest
import inspect
import shutil
from functools import cached_property

import numpy as np
import polars as pl
import pytest

import cliplake


def public_names():
    for name in sorted(cliplake.__all__):
        yield name, (value := getattr(cliplake, name))
        if inspect.isclass(value) and not issubclass(value, Exception):
            for member_name in dir(value):
                member = inspect.getattr_static(value, member_name)
                is_documentable = inspect.isfunction(member) or isinstance(
                    member, property | cached_property
                )
                if is_documentable and not member_name.startswith("_"):
                    yield f"{name}.{member_name}", member


PUBLIC = dict(public_names())
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example_runs(name, toy_lake, tmp_path, monkeypatch):
    lake = cliplake.open(shutil.copytree(toy_lake.location, tmp_path / "lake"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    names = {"cliplake": cliplake, "np": np, "pl": pl, "lake": lake}
    names["sel"] = lake.select("from clips where split = 'train'")
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0


def test_every_public_name_has_a_docstring():
    assert [name for name, value in PUBLIC.items() if not value.__doc__] == []

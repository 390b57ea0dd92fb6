"""The audit of a lake: every check, and what each found."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cliplake.errors import UsageError
from cliplake.query.analysis.audit import report
from cliplake.query.analysis.audit.cameras import reprojection_check
from cliplake.query.analysis.audit.checks import Check, Results
from cliplake.query.analysis.audit.conditions import holdout_check, invariant_check
from cliplake.query.analysis.audit.leaks import leak_checks
from cliplake.query.analysis.audit.physics import futures_check, physics_check
from cliplake.query.analysis.audit.values import finite_check, video_checks
from cliplake.query.arguments import Location, Names, as_names, local_path
from cliplake.query.output import replacing
from cliplake.query.select.engine import Engine

CHECKS = (
    *("family", "trajectory", "content", "history", "duplicates"),
    *("blank", "frozen", "finite", "physics", "futures", "reprojection"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Results):
    """What `Lake.audit` found. It prints as a report, and is true if `ok` is.

    Attributes
    ----------
    ok : bool
        Whether some check ran, and none found a fault.
    checks : DataFrame
        A row a check: `check`, `status`, `n_checked` and `n_unchecked` (clips), `n_findings` and
        `detail`. A status is `passed`, `failed`, `partial` (nothing was found, but some clips could
        not be checked) or `skipped` (none could be).
    findings, notes : DataFrame
        A row for each fault, and for each thing that is only worth knowing: `check`, `subject`,
        `detail` and the list `clips`.
    at_fault : DataFrame
        The findings with a row a clip: `sample_id`, `check`, `subject` and `detail`.
    reprojection : DataFrame
        A row a clip: `sample_id`, `mean_px` and `max_px`.

    Examples
    --------
    >>> audit = lake.audit(invariants="n_objects < 5", read_arrays=False)
    >>> audit.ok
    False
    >>> faulty = lake.select("select distinct sample_id from f", tables={"f": audit.at_fault})
    >>> faulty.table["n_objects"].unique().to_list()
    [5]
    """

    _engine: Engine

    def __bool__(self) -> bool:
        return self.ok

    def save(self, path: Location) -> Path:
        """Write an HTML report that needs no other file, with plots of the experiment's design.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Path

        Examples
        --------
        >>> lake.audit(read_arrays=False).save("audit.html").name
        'audit.html'
        """
        target, page = local_path(path), report.page(self._engine, self)
        with replacing(target) as file:
            file.write(page.encode())
        return target

    def __repr__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        return report.fragment(self)


def audit(
    engine: Engine, holdout: Names, invariants: Names, *, read_arrays: bool, skip: Names
) -> Audit:
    skipped = set(as_names(skip))
    if unknown := sorted(skipped - set(CHECKS)):
        raise UsageError(f"no check is called {unknown[0]!r}; skip takes {', '.join(CHECKS)}")

    def reads(*names: str) -> bool:
        return read_arrays and not skipped.issuperset(names)

    # The user's SQL goes first, so that a slip in it shows before any long read.
    own = [holdout_check(engine, condition) for condition in as_names(holdout)]
    own += [invariant_check(engine, sql) for sql in as_names(invariants)]
    cameras, errors = reprojection_check(engine, read_arrays=reads("reprojection"))
    checks = [
        *leak_checks(engine, read_arrays=reads("history")),
        *video_checks(engine, read_arrays=reads("blank", "frozen")),
        finite_check(engine, read_arrays=reads("finite")),
        physics_check(engine),
        futures_check(engine, read_arrays=reads("futures")),
        cameras,
        *own,
    ]
    checks = [Check(c.name, "not checked, as asked") if c.name in skipped else c for c in checks]
    table = pl.DataFrame(
        [(c.name, c.status, c.n_checked, c.n_unchecked, len(c.findings), c.detail) for c in checks],
        ["check", "status", "n_checked", "n_unchecked", "n_findings", "detail"],
        orient="row",
    )
    findings = pl.concat(_labelled(check.name, check.findings) for check in checks)
    notes = pl.concat(_labelled(check.name, check.notes) for check in checks)
    return Audit(table, findings, notes, errors, engine)


def _labelled(check: str, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.repeat(check, pl.len()).alias("check"), pl.all())

"""The audit of a lake: every check, and what each found."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cliplake.query.analysis.audit import report
from cliplake.query.analysis.audit.cameras import reprojection_check
from cliplake.query.analysis.audit.conditions import holdout_check, invariant_check
from cliplake.query.analysis.audit.leaks import split_checks
from cliplake.query.analysis.audit.physics import futures_check, physics_check
from cliplake.query.arguments import Location, Names, as_names, local_path
from cliplake.query.output import replacing
from cliplake.query.select.engine import Engine


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    _engine: Engine
    checks: pl.DataFrame  # check, status, n_checked, n_unchecked, n_findings, detail
    findings: pl.DataFrame  # check, subject, detail, clips
    reprojection: pl.DataFrame  # sample_id, mean_px, max_px

    @property
    def ok(self) -> bool:
        """Whether nothing was found. `checks` says which checks could not run."""
        return self.findings.is_empty()

    def __bool__(self) -> bool:
        return self.ok

    def save(self, path: Location) -> Path:
        """Write a self-contained HTML report."""
        target = local_path(path)
        page = report.page(self._engine, self.checks, self.findings, self.reprojection)
        with replacing(target) as file:
            file.write(page.encode())
        return target

    def __repr__(self) -> str:
        return report.text(self.checks, self.findings)

    def _repr_html_(self) -> str:
        return report.fragment(self.checks, self.findings)


def audit(engine: Engine, holdout: Names, invariants: Names, *, read_arrays: bool) -> Audit:
    # The user's SQL goes first, so that a slip in it shows before any long read.
    own = [holdout_check(engine, condition) for condition in as_names(holdout)]
    own += [invariant_check(engine, sql) for sql in as_names(invariants)]
    cameras, errors = reprojection_check(engine, read_arrays=read_arrays)
    checks = [
        *split_checks(engine, read_arrays=read_arrays),
        physics_check(engine),
        futures_check(engine, read_arrays=read_arrays),
        cameras,
        *own,
    ]
    table = pl.DataFrame(
        [(c.name, c.status, c.n_checked, c.n_unchecked, len(c.findings), c.detail) for c in checks],
        ["check", "status", "n_checked", "n_unchecked", "n_findings", "detail"],
        orient="row",
    )
    findings = pl.concat(
        check.findings.select(pl.repeat(check.name, pl.len()).alias("check"), pl.all())
        for check in checks
    )
    return Audit(engine, table, findings, errors)

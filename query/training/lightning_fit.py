"""What a sampler must know of Lightning's fit loop, and what it puts right there on a resume.

It goes by the loop's counts of epochs and batches, in the form that checkpoints have them. Each
says how many have been `ready`, `started`, `processed` and `completed`.
"""

from typing import Any


class Fit:
    """Lightning's fit loop, with its counts as they are now."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        # Asking for `estimated_stepping_batches` starts the loader before the loop is restored.
        checkpoint = loop.trainer._checkpoint_connector._loaded_checkpoint
        self._is_restored = not checkpoint
        if checkpoint:
            self._epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]
            self._batches = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        else:
            self._epochs = loop.epoch_progress.state_dict()
            self._batches = loop.epoch_loop.batch_progress.state_dict()

    @property
    def batches_in_all(self) -> int:
        return int(self._batches["total"]["processed"])

    @property
    def batches_in_epoch(self) -> int:
        return int(self._batches["current"]["processed"])

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return int(self._epochs["current"]["started" if self.had_last_batch else "processed"])

    @property
    def is_starting(self) -> bool:
        """Whether the fit is just beginning, afresh or from a checkpoint."""
        return bool(self._loop.is_resuming or not self._is_restored or not self.batches_in_all)

    @property
    def had_last_batch(self) -> bool:
        return bool(self._batches["is_last_batch"])

    @property
    def is_between_epochs(self) -> bool:
        return self.had_last_batch or not (self.is_epoch_open and self.batches_in_epoch)

    @property
    def is_inside_batch(self) -> bool:
        """Whether a batch has been taken but not trained on, as after an exception."""
        return bool(self._batches["current"]["ready"] > self.batches_in_epoch)

    @property
    def is_epoch_open(self) -> bool:
        counts = self._epochs["current"]
        return bool(counts["started"] > counts["processed"])

    @property
    def drops_pass(self) -> bool:
        """To close an epoch that was saved in its last validation, it may take one more batch."""
        return self.is_epoch_open and self.had_last_batch and self._has_ended_batch

    def epoch_length(self, batches: int) -> int:
        """How many of a loader's batches it takes."""
        limit = self._loop.trainer.limit_train_batches
        return min(batches, limit) if isinstance(limit, int) else int(batches * limit)

    def mend_counts(self, *, may_reopen: bool) -> None:
        """Have a resumed fit finish an epoch that a stop cut short, and leave a whole one alone.

        By itself, Lightning skips the rest of the first under `max_epochs`, and goes through the
        second again, with one batch or none, under `max_steps`.
        """
        if self.is_inside_batch:
            self._batches["is_last_batch"] = False
        elif not self.is_epoch_open:
            self._mend_closed_epoch(reopen=may_reopen and not self.had_last_batch)
        if self._is_restored and self._loop.is_resuming:
            self._loop.epoch_progress.load_state_dict(self._epochs)
            self._loop.epoch_loop.batch_progress.load_state_dict(self._batches)
            self._loop.restarting = True  # its setter looks at the counts again

    def count_started_epoch(self) -> None:
        """Resumed on an epoch's last batch, Lightning begins the next without counting it."""
        if self._loop.restarted_mid_epoch and not self.is_epoch_open:
            self._loop.epoch_progress.increment_ready()
            self._loop.epoch_progress.increment_started()

    def _mend_closed_epoch(self, *, reopen: bool) -> None:
        if not (self.batches_in_epoch and self._has_ended_batch):
            return
        started = self._epochs["current"]["started"]
        done = started - 1 if reopen else started
        for counts in self._epochs.values():
            counts.update(ready=started, started=started, processed=done, completed=done)
        if not reopen:
            self._batches["current"] = dict.fromkeys(self._batches["current"], 0)
            self._batches["is_last_batch"] = False

    @property
    def _has_ended_batch(self) -> bool:
        """False in a checkpoint from `on_train_batch_end`."""
        is_counted = self._batches["current"]["completed"] == self.batches_in_epoch
        return is_counted and not self._loop.epoch_loop.restarted_on_train_batch_end

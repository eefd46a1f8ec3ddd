"""What a resume costs on the clock: the first steps and the first eval compile again."""

from algoperf.harness.trial.progress import Progress

_STEPS_THAT_MAY_COMPILE = 2


class Recompiling:
    """Adds the extra time of those steps and that eval to `resume_time`. The clock is unchanged."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._is_resumed = progress, progress.global_step > 0
        self._cold_until = self._is_resumed and progress.global_step + _STEPS_THAT_MAY_COMPILE
        self._has_prepared = False
        first = progress.eval_rows[0] if progress.eval_rows else {"global_step": 0, "score": 0.0}
        seconds = progress.submission_time - progress.resume_time - first["score"]
        self._step_time = seconds / max(1, progress.global_step - first["global_step"])

    @property
    def is_cold(self) -> bool:
        return self._progress.global_step < self._cold_until

    def trained(self, steps: int, seconds: float) -> None:
        if steps and self._progress.global_step - steps < self._cold_until:
            self._progress.resume_time += max(0.0, seconds - steps * self._step_time)

    def prepared_for_eval(self, seconds: float) -> None:
        if self._has_prepared:
            self._progress.prepare_time = seconds
        elif self._is_resumed:
            self._progress.resume_time += max(0.0, seconds - self._progress.prepare_time)
        self._has_prepared = True

"""What detection has to tell the user."""

from msgspec.structs import replace

from cliplake.catalog.recipe import Recipe


class Notes(list[str]):
    """Plain notes, with the `checks` and `questions` of a recipe beside them."""

    def __init__(self) -> None:
        self.checks: list[str] = []
        self.questions: list[str] = []

    def added_to(self, recipe: Recipe) -> Recipe:
        checks, questions = tuple(self.checks), tuple(self.questions)
        return replace(recipe, notes=tuple(self), checks=checks, questions=questions)

"""What `show()` returns."""

from functools import cached_property
from pathlib import Path

from PIL import Image

from cliplake.errors import UsageError
from cliplake.query.arguments import Location, local_path
from cliplake.query.display.document import plain
from cliplake.query.display.player_html import player_html, player_page
from cliplake.query.display.scene import Scene
from cliplake.query.display.sheet import contact_sheet, write_gif
from cliplake.query.output import replacing

SUFFIXES = (".png", ".gif", ".html")


class Figure:
    """What `show` has read. A notebook displays it as a player and a contact sheet.

    It holds its own frames, so it needs no server or kernel, and survives export to HTML.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def sheet(self) -> Image.Image:
        """Draw the contact sheet: a row of frames for each panel.

        Returns
        -------
        PIL.Image.Image
            The sheet. Its labels are ASCII, with escapes for other characters.

        Examples
        --------
        >>> sel.show(limit=2).sheet().mode
        'RGB'
        """
        return contact_sheet(self.scene)

    @cached_property
    def html(self) -> str:
        """The player and the sheet, as a fragment that needs no other file."""
        return player_html(self.scene)

    def save(self, path: Location) -> Path:
        """Write the figure to a file.

        Parameters
        ----------
        path
            Ending in `.png` for the sheet, `.gif` for an animation, or `.html` for the player.

        Returns
        -------
        pathlib.Path
            The file.

        Examples
        --------
        >>> sel.show(limit=2).save("clips.html").name
        'clips.html'
        """
        suffix = suffix_of(target := local_path(path))
        with replacing(target) as file:
            if suffix == ".png":
                self.sheet().save(file, "PNG")
            elif suffix == ".gif":
                write_gif(self.scene, file)
            else:
                file.write(player_page(self.scene, self.html).encode())
        return target

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return f"Figure: {plain(self.scene.caption)}; save() writes it as {', '.join(SUFFIXES)}"


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: a figure's file name must end in one of {', '.join(SUFFIXES)}")
    return path.suffix.lower()

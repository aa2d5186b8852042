"""Brings into the manual the pages that live elsewhere in the repository, and lists the public names."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

from finecast import _HOMES

ROOT = Path(__file__).parent.parent
ELSEWHERE = ("CHANGELOG.md", "LICENSE", "models/**/README.md", "notebooks/*.ipynb", "reports/*.html")
MEMBERS = {
    "Fit": "predict draw summary trend shares regimes classify directions expansion without_noise levels idata model "
    "with_posterior data_digest save",
    "Match": "implausibility keeps sample volume keep left_out advice summary data_digest observations_digest save",
    "Study": "open add_runs remove_runs runs sample run plan pending cancel log costs keep kept",
}


def on_files(files, config):
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for path in (path for pattern in ELSEWHERE for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path), inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "api.md":
        return "\n".join([markdown, *_names("Classes"), *_names("Functions"), *_names("Plots")])
    # In the manual, `docs` is the top folder.
    return (
        re.sub(r"\]\(((?:\.\./)*)docs/", r"](\1", markdown)
        if page.file.generated_by
        else markdown.replace("](../", "](")
    )


def _names(kind):
    yield f"## {kind}\n"
    for name, home in _HOMES.items():
        if kind == ("Classes" if name[0].isupper() else "Plots" if name.startswith("plot_") else "Functions"):
            members = f"    options:\n      members: {MEMBERS[name].split()}\n" if name in MEMBERS else ""
            yield f"::: finecast.{home}.{name}\n{members}"

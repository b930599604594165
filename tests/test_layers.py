import ast
import subprocess
import sys
from pathlib import Path

import handcast

LAYERS = [
    {"errors"},
    {"clusters", "files", "limits", "parallel", "progress"},
    {"downloads", "pickles", "tables"},
    {"geometry"},
    {"hands", "media"},
    {"data"},
    {"graphs"},
    {"frozen"},
    {"grounding"},
    {"readers", "tracking", "simulation", "robots"},
    {"models"},
    {"training", "evaluation", "export", "live", "curation", "windows"},
    {"papers"},
    {"viewer"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
ROOT = Path(handcast.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_downward():
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for module in imports(path):
            if module.split(".")[0] == "handcast":
                other = [*module.split("."), "__init__"][1]
                assert other == own or LEVEL[other] < LEVEL[own], f"{path} imports {module}"


MODEL_LAYERS = [
    {"baselines", "batching", "encoders", "migration", "randomness", "requests"},
    {"checkpoint", "flow", "lost_hands"},
    {"motion_base", "world_base"},
    {"inputs", "refine"},
    {"coherenthand", "handworld", "actor", "compact"},
    {"decoders", "layered", "miniature"},
    {"motion"},
    {"world"},
    {"loading"},
    {"__init__"},
]


def test_imports_run_downward_among_the_models_too():
    level = {name: number for number, names in enumerate(MODEL_LAYERS) for name in names}
    for path in (ROOT / "models").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for other in (module.split(".")[2] for module in imports(path) if module.startswith("handcast.models.")):
            assert other == own or level[other] < level[own], f"{path} imports {other}"


def test_the_papers_stand_without_our_additions():
    for path in (*(ROOT / "models/coherenthand").glob("*.py"), *(ROOT / "models/handworld").glob("*.py")):
        assert not [module for module in imports(path) if ".refine" in module or ".pointer" in module], path


def test_models_know_nothing_of_data_set_files():
    for path in (ROOT / "models").rglob("*.py"):
        assert "Dataset" not in path.read_text("utf-8"), path


def test_help_and_reading_need_no_torch():
    code = """
import sys, handcast, handcast.cli
handcast.read, handcast.Dataset
try:
    handcast.cli.main(["--help"])
finally:
    assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "predict" in result.stdout

import pytest

from edgepacb.errors import InputError, UsageError
from edgepacb_server.models import load_model
from edgepacb_server.tasks.class_names import read_class_names
from edgepacb_server.tasks.classes import Classes
from tests import toy

IN_ORDER, FROM_0, FROM_1 = ["dark", "no"], {0: "dark", 1: "no"}, {1: "dark", 3: "no"}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("dark\nno\n", IN_ORDER),
        ("# made on Monday\r\rdark \r'no'\r", IN_ORDER),
        ("dark, no", IN_ORDER),
        ("<unk>\n<blank>\n", ["<unk>", "<blank>"]),
        ("['dark', 'no']", IN_ORDER),
        ("train: images\nnc: 2\nnames: [dark, no]  # two\n", IN_ORDER),
        ("names:\n- dark\n- no\n", IN_ORDER),
        ("colour;Name\nred;dark\nblue;no\n", IN_ORDER),
        ("0 dark\n1 no\n", FROM_0),
        ("1: no\r\n0: dark\r\n", FROM_0),
        ("0,dark\n1,no", FROM_0),
        ("Our classes,\n0.0,dark,\n1.0,no,", FROM_0),
        ("```csv\nOur classes\nid;name\n0;dark\n1;no\n```", FROM_0),
        ("0\tdark\n1\tno", FROM_0),
        ("path: sets\nnames:\n  0: dark\n  1: no\n", FROM_0),
        ('{"id2label": {"0": "dark", "1": "no"}, "label2id": {}}', FROM_0),
        ('{"no": 1, "dark": 0}', FROM_0),
        ('{"0": ["n01", "dark"], "1": ["n02", "no"]}', FROM_0),
        ("index,mid,display_name\n0,/m/1,dark\n1,/m/2,no\n", FROM_0),
        ("1. dark\n3. no", FROM_1),
        ("1 dark\n3 no", FROM_1),
        ('{"images": [], "categories": [{"id": 3, "name": "no"}, {"id": 1, "name": "dark"}]}', FROM_1),
        (
            "item {\n name: '/m/1'\n id: 1\n display_name: \"dark\"\n key { id: 7 }\n}\nitem { id: 3 name: 'no' }",
            FROM_1,
        ),
        ("{0: 'dark, dim',\n 1: \"it's bright\"}", {0: "dark, dim", 1: "it's bright"}),
        ("tench, Tinca tinca\ngrün\n", ["tench, Tinca tinca", "grün"]),
        ("0E+00,gru\u0308n\n1.0e+00,no", {0: "grün", 1: "no"}),
        ("Gate 1\nGate 2\nDock 1", ["Gate 1", "Gate 2", "Dock 1"]),
        ("- dark\n- no", IN_ORDER),
        ("dark;no", IN_ORDER),
        ("('dark', 'no')", IN_ORDER),
        ("['dark' 'no']", IN_ORDER),
        ("__ignore__\ndark\nno", IN_ORDER),
        ("# label:color_rgb:parts:actions\ndark:0,0,0::\nno:128,0,0::", IN_ORDER),
        ("_base_ = ['./a.py']\nmetainfo = dict(classes=(\n  'dark',  # dim\n  'no'))\nnum_classes = 2", IN_ORDER),
        ("import os\nCOCO_CLASSES = ['dark', 'no']", IN_ORDER),
        ('[data]\nnames = ["dark", "no"]', IN_ORDER),
        ("mode: paddle\nlabel_list:\n- dark\n- no", IN_ORDER),
        ('[{"name": "dark"}, {"name": "no"}]', IN_ORDER),
        ("data:\n  names:\n    0: dark\n    1: no", FROM_0),
        ('{"class_to_idx": {"no": 1, "dark": 0}, "lr": 0.1}', FROM_0),
        ("no\t1\ndark\t0", FROM_0),
        ("dark 0\nno 1", FROM_0),
        ("0 - dark\n1 - no", FROM_0),
        ("[0] dark\n[1] no", FROM_0),
        ("dark: 1\nno: 3", FROM_1),
        ("0\n1\n", ["0", "1"]),
        ("1 star\n2 stars", ["1 star", "2 stars"]),
        ("30 km/h\n50 km/h", ["30 km/h", "50 km/h"]),
        ("0 dark\nbright", ["0 dark", "bright"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_names_are_read_as_people_save_them(tmp_path, text, names, encoding):
    (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    assert read_class_names(tmp_path / "names.txt") == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "\n", "no names"),
        ("a.csv", "id,name", "no names"),
        ("a.csv", "name,id\n,1\n,2", "all empty"),
        ("obj.data", "classes = 2\nnames = obj.names", "no names"),
        ("a.xml", "<labels>\n<label>cat</label>\n</labels>", "no names"),
        ("a.txt", "0 cat\n0 dog", "0 to both 'cat' and 'dog'"),
        ("a.yaml", "train: images\nnc: 2", "no names"),
        ("a.yaml", "names: [cat", "expected ','"),
        ("a.json", "[" * 5000, "recursion"),
        ("a.pbtxt", "item { name: 'cat' }", "has no name, or a number"),
        ("a.csv", "0,cat\n1,dog\nn/a,fox", "'n/a,fox' does not"),
        ("a.csv", "Our animals\nid,species,count\n0,cat,5\n1,fox,7", "3 columns, and none has the heading 'name'"),
        ("a.csv", "species;colour\ncat;grey\nfox;red", "2 columns"),
        ("a.tsv", "cat\t0\t1\nfox\t1\t0", "3 columns"),
    ],
)
def test_a_file_that_gives_no_names_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_class_names(tmp_path / name)


@pytest.mark.parametrize(("name", "names"), [("a.csv", IN_ORDER), ("a.txt", ["Label", *IN_ORDER])])
def test_one_column_has_a_heading_only_in_a_table(tmp_path, name, names):
    (tmp_path / name).write_text("Label\ndark\nno")
    assert read_class_names(tmp_path / name) == names


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('cat\r\n"traffic\nlight"\r\n12" pipe\r\n"a, b"', ["cat", "traffic light", '12" pipe', "a, b"]),
        ('id;name;note\n0;"traffic\nlight";"a ""tall""\none"\n1;cat;', {0: "traffic light", 1: "cat"}),
        ('id,species\n0,"tench,\nTinca tinca"\n1,cat', {0: "tench, Tinca tinca", 1: "cat"}),
        ("cat,1\nfox,0", {0: "fox", 1: "cat"}),
    ],
)
def test_a_spreadsheets_cell_is_one_name(tmp_path, text, names):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_class_names(tmp_path / "a.csv") == names


def test_numbers_are_a_classifiers_columns_or_their_order():
    model = load_model(toy.lead)
    assert Classes.of(model, FROM_1, 2).names == ("dark", "no")
    assert Classes.of(model, FROM_1, 4).names == ("0", "dark", "2", "no")
    with pytest.raises(UsageError, match="numbered up to 3, and the model 3 classes"):
        Classes.of(model, FROM_1, 3)


def test_a_detector_that_may_count_from_0_or_1_needs_names_that_show_which():
    model = load_model(toy.detector)
    model.scores(toy.frames(1, seed=0))
    assert Classes.of(model, FROM_1, None).names == ("0", "dark", "2", "no")
    with pytest.raises(UsageError, match="add a class 0"):
        Classes.of(model, {1: "dark", 2: "no"}, None)

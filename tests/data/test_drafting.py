import networkx as nx
import pytest
from click.testing import CliRunner

from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.cli import main
from hgcompile.data import load_dataset
from hgcompile.data.drafting import draft_blueprint


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def edges_of(blueprint):
    return {edge.name: edge.slots for edge in blueprint.schema.edges}


@pytest.fixture
def infer(tmp_path):
    def infer(path):
        result = run("infer", path, "-o", tmp_path / "drafts" / "draft.yaml")
        assert result.exit_code == 0, result.output
        return load_blueprint(tmp_path / "drafts" / "draft.yaml")

    return infer


def test_init_then_infer_and_neither_overwrites(tmp_path, monkeypatch, infer):
    monkeypatch.chdir(tmp_path)
    assert run("init").exit_code == 0
    assert load_dataset(load_blueprint("shop.yaml")).edges["buys"].shape == (3, 1508)
    draft = infer("shop")
    assert draft.data.path == "../shop"
    assert edges_of(draft) == {"friends": ("customer",) * 2, "purchases": ("customer", "product")}
    assert "A guess by values alone: friend" in draft.text
    (tmp_path / "shop.yaml").write_text("nodes: mine")
    for command in (["init"], ["infer", "shop", "-o", "shop.yaml"]):
        result = run(*command)
        assert (result.exit_code, "--force" in result.output) == (1, True)
        assert (tmp_path / "shop.yaml").read_text() == "nodes: mine"


def test_odd_names_stay_text_and_a_broken_table_is_reported(write, infer):
    files = {
        "no.csv": 'id,"a: #b\nc",null\n1,2,x\n2,NA,x\n3,4,y\n4,5,y\n',
        "edges.csv": "source,target\n1,2\n2,1\n",
        "broken.csv": "a,b\n1,2\n3,4\n5\n",
    }
    draft = infer(write(files))
    assert set(draft.data.types["no"].features) == {"a: #b\nc", "null"}
    assert draft.schema.types["edges"].symmetric
    assert "broken.csv, which cannot be read" in draft.text
    assert load_dataset(draft).edges["edges"].tolist() == [[0, 1], [1, 0]]


def test_an_edge_list_alone(write, infer):
    draft = infer(write({"ratings.csv": "user,item,stars\na,x,1\na,y,2\nb,x,5\n"}))
    assert edges_of(draft) == {"ratings": ("user", "item")}


def test_a_schema_past_the_limit_is_pruned(write, infer):
    rows = "id\n" + "".join(f"p{i}\n" for i in range(5))
    draft = infer(
        write(
            {
                "people.csv": rows,
                "a.csv": "v,w,x,y,z\n" + "p0,p1,p2,p3,p4\n" * 2,
                "b.csv": "v,w,x,y,z\n" + "p0,p1,p2,p3,p4\n" * 2,
            }
        )
    )
    assert edges_of(draft) == dict.fromkeys("ab", ("person",) * 5)
    assert "\noperators: {" in draft.text


@pytest.mark.parametrize(
    ("path", "edges"),
    [
        ("relational/ml-latest-small", {"ratings": "user movie", "tags": "user movie tag"}),
        ("relational/chinook/Chinook_Sqlite.sqlite", {"playlist_track": "playlist track"}),
        (
            "relational/f1",
            {"results": "race driver constructor status", "driver_standings": "race driver"},
        ),
        ("relational/lahman", {"salaries": "team person", "series_post": "team team"}),
        ("hgb/FreebaseMovies", {"movie_actor": "movie actor"}),
        ("hgb/LastFM", {"user_artist": "user artist"}),
        ("tu/MUTAG", {"edge": "node node"}),
        ("rdf/aifb", {"author": "entity entity"}),
    ],
)
def test_drafts_of_public_data_load(real_data, infer, path, edges):
    draft = infer(real_data / path)
    assert {name: " ".join(edges_of(draft)[name]) for name in edges} == edges
    assert (load_dataset(draft).target is None) == path.startswith("relational")


def test_a_folder_with_a_schema_alone(real_data, infer):
    schema = infer(real_data / "hgb/Freebase-schema-only").schema
    assert (len(schema.nodes), len(schema.edges)) == (8, 36)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_from_pyg():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    data, index = pyg.HeteroData(), torch.tensor([[0, 1], [1, 1]])
    data["user"].x = torch.zeros(2, 3)
    data["item", "rev_buys", "user"].edge_index = index.flip(0, 1)
    data["user", "buys", "item"].edge_index = index
    data["user", "likes", "item"].edge_index = index[:, :1]
    data["user", "likes", "user"].edge_index = index
    draft = parse_blueprint(draft_blueprint(data))
    assert set(edges_of(draft)) == {"buys", "user_likes_item", "user_likes_user"}
    assert draft.schema.types["user"].features == 3


def test_from_networkx():
    graph = nx.Graph()
    graph.add_nodes_from([1, 2], type="user")
    graph.add_node(3, type="item")
    graph.add_edges_from([(1, 2, {"type": "knows"}), (1, 3, {"type": "buys"})])
    draft = parse_blueprint(draft_blueprint(graph))
    assert edges_of(draft) == {"knows": ("user", "user"), "buys": ("item", "user")}
    assert draft.schema.types["knows"].symmetric


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("back", "names"), [([2.0, 1.0], {"pays"}), ([1.0, 2.0], {"pays", "back"})]
)
def test_a_reverse_with_its_own_features_is_a_relation(back, names):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    data, index = pyg.HeteroData(), torch.tensor([[0, 1], [1, 0]])
    data["a", "pays", "b"].update({"edge_index": index, "edge_attr": torch.tensor([1.0, 2.0])})
    data["b", "back", "a"].update({"edge_index": index, "edge_attr": torch.tensor(back)})
    graph = nx.MultiDiGraph()
    graph.add_nodes_from([(name + i, {"type": name}) for name in "ab" for i in "01"])
    for (one, name, two), store in data.edge_items():
        for (i, j), value in zip(index.T.tolist(), store.edge_attr.tolist(), strict=True):
            graph.add_edge(f"{one}{i}", f"{two}{j}", type=name, edge_attr=value)
    for given in (data, graph):
        assert set(edges_of(parse_blueprint(draft_blueprint(given)))) == names


@pytest.mark.parametrize(("name", "kept"), [("blocks", True), ("rev_follows", False)])
def test_a_symmetric_relation_has_no_reverse_but_by_name(name, kept):
    graph = nx.MultiGraph()
    graph.add_nodes_from([1, 2], type="user")
    graph.add_edges_from([(1, 2, {"type": "follows"}), (1, 2, {"type": name})])
    assert (name in edges_of(parse_blueprint(draft_blueprint(graph)))) == kept


def test_lists_with_semicolons(write, infer):
    rows = "id,tags,remark\n1,a;b,Late; but paid\n2,b,Fine\n3,c;a,Ask; then ship\n"
    features = infer(write({"things.csv": rows})).data.types["thing"].features
    assert (features["tags"].split, features["remark"].kind) == (";", "text")

import pytest
import rdflib
import torch

from torch_kgcr import Entity, InputError, ask, parse_query, read_graph, to_sparql
from torch_kgcr.graph import TripleIndex, Vocabulary
from torch_kgcr.graph.domains import Domains

TERMS = ["-2.5", "1.5e3", "007", "7", "+7", "0.00000012", '"7"', '""', '"a"', "<a>", '"x y"@en', r'"a \"b\""', "true"]
TERMS += [
    '"http://ex.org/a"',
    "<http://ex.org/a>",
    "<tag:ex.org,2020:x%20y>",
    "<http://ex.org/1/1>",
    "<http://ex.org/2/1>",
]


@pytest.fixture(scope="module")
def terms(tmp_path_factory):
    path = tmp_path_factory.mktemp("rdf") / "terms.ttl"
    path.write_text(
        "".join(f"<urn:s{i}> <urn:has> {term} .\n<urn:all> <urn:in> {term} .\n" for i, term in enumerate(TERMS))
    )
    return path


@pytest.mark.parametrize("term", TERMS)
def test_every_term_is_found_as_written_and_prints_as_itself(term, terms):
    kg, text = read_graph(terms, split=False), f"SELECT ?x {{ ?x <urn:has> {term}. }} LIMIT 5"
    for query in (text, to_sparql(kg.decode(kg.to_ids(parse_query(text))))):
        assert [answer.entity for answer in ask(kg, query)] == [f"urn:s{TERMS.index(term)}"]


def test_distinct_terms_print_distinctly(terms, cli):
    table = cli("ask", terms, "SELECT ?x { <urn:all> <urn:in> ?x }")
    assert len({line.split("–in→")[1].strip() for line in table.splitlines() if "–in→" in line}) == len(TERMS)


def test_a_string_does_not_stand_for_the_iri_that_it_spells(terms):
    with pytest.raises(InputError, match="unknown entity"):
        ask(read_graph(terms, split=False), 'SELECT ?x { ?x <urn:has> "http://ex.org/1/1" }')


@pytest.mark.parametrize(
    ("suffix", "syntax"),
    [("nt", "nt"), ("nq", "nquads"), ("trig", "trig"), ("n3", "n3"), ("owl", "xml"), ("jsonld", "json-ld")],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_every_syntax_gives_the_same_links(suffix, syntax, tmp_path):
    graph = rdflib.Dataset() if suffix in ("nq", "trig") else rdflib.Graph()
    target = graph.graph(rdflib.URIRef("urn:g")) if suffix in ("nq", "trig") else graph
    target.parse(data='<urn:a> <http://ex.org/r> <urn:b>, "Köln" .', format="turtle")
    graph.serialize(tmp_path / f"g.{suffix}", syntax)
    assert set(read_graph(tmp_path / f"g.{suffix}", split=False).to_frame()["tail"]) == {"urn:b", "Köln"}


def test_rdflib_runs_what_we_print(tmp_path):
    (tmp_path / "g.ttl").write_text('<urn:a> <urn:name> "New York"; <urn:size> 7 . <urn:b> <urn:size> 7 .')
    kg, peer = read_graph(tmp_path / "g.ttl", split=False), rdflib.Graph().parse(tmp_path / "g.ttl")
    query = kg.decode(kg.to_ids(parse_query("SELECT ?x { ?x :name :New%20York; :size 7 }")))
    assert [str(row.x) for row in peer.query(to_sparql(query))] == ["urn:a"]
    assert not list(peer.query(to_sparql(Entity("virus").follow("causes"))))


def test_values_in_brackets_and_the_advice_on_a_prefix_work():
    kg = read_graph([("MONDO:0005000", "r", "x"), ("b", "r", "y")], split=False)
    with pytest.raises(InputError, match="write <MONDO:0005000>"):
        ask(kg, "SELECT ?x { MONDO:0005000 :r ?x }")
    assert [a.entity for a in ask(kg, "SELECT ?x { VALUES (?a) { (<MONDO:0005000>) (:b) } ?a :r ?x }")] == ["x", "y"]


def possible(kg, relation):
    """The labels of the entities that can be a relation's head, and of those that can be its tail."""
    domains, rel = Domains(kg, TripleIndex(kg.full)), torch.tensor([kg.relations.index(relation)])
    ends = domains.heads(rel)[0], domains.tails(rel)[0]
    return [{kg.entities.label(i) for i in end.nonzero()[:, 0].tolist()} for end in ends]


def test_a_literal_can_stand_only_where_some_literal_does(tmp_path):
    (tmp_path / "g.ttl").write_text('<urn:ann> <urn:knows> <urn:bob>; <urn:name> "Ann", "Anne"@fr; <urn:age> 7 .')
    kg = read_graph(tmp_path / "g.ttl", split=False)
    under_a_models_ids = kg.renumber(Vocabulary(kg.entities.names[::-1], "entity"), kg.relations)
    for graph in (kg, under_a_models_ids):
        assert possible(graph, "knows") == [{"ann", "bob"}, {"ann", "bob"}]
        heads, tails = possible(graph, "name")
        assert heads == {"ann", "bob"} and {"Ann", '"Anne"@fr'} < tails
    assert "which is a literal" in Domains(kg, TripleIndex(kg.full)).objection(kg.entities.index("Ann"), 0)


def test_a_type_that_every_kind_of_entity_has_does_not_turn_filtering_off():
    kinds = {"cod": "Fish", "eel": "Fish", "owl": "Bird", "air": "Habitat", "water": "Habitat", "scales": "Covering"}
    types = {name: ["Individual", "Thing", kind] for name, kind in kinds.items()}
    links = [("cod", "habitat", "water"), ("owl", "habitat", "air"), ("eel", "covering", "scales")]
    assert possible(read_graph(links, split=False, types=types), "habitat") == [{"cod", "eel", "owl"}, {"air", "water"}]
    types["air"] = ["Thing"]  # An observed link is never ruled out.
    assert "air" in possible(read_graph(links, split=False, types=types), "habitat")[1]


def test_a_type_that_is_one_kind_of_entity_counts_beside_its_subtypes():
    types = {"a": ["drug", "acid"], "b": ["drug", "base"], "c": ["drug", "salt"], "flu": ["disease"]}
    links = [("a", "treats", "flu"), ("a", "blocks", "b"), ("b", "blocks", "c")]
    assert possible(read_graph(links, split=False, types=types), "treats")[0] == {"a", "b", "c"}

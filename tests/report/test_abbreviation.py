"""A short form keeps what tells a name from the others."""

from conformance.report.page.abbreviation import ShortAnnotations, abbreviate

PATHS = [
    "base_model.model.model",
    "base_model.model.model.norm",
    *(
        f"base_model.model.model.layers.{layer}.self_attn.{projection}{rest}"
        for layer in range(32)
        for projection in ("q_proj", "v_proj")
        for rest in ("", ".lora_A.default", ".lora_B.default")
    ),
]


def test_different_paths_stay_different_and_short():
    short = abbreviate(PATHS)
    assert len(set(short.values())) == len(PATHS)
    assert short[PATHS[-1]] == "…31…v_proj.lora_B.default"
    assert short["base_model.model.model.norm"] == "…norm"


def test_a_note_leaves_out_the_keys_that_all_nodes_share():
    annotations = [{"experiment": "'a long name'", "pp_stage": str(n), "fsdp": "1"} for n in (0, 1)]
    notes = ShortAnnotations([*annotations, {}])
    assert [notes(each) for each in (*annotations, {})] == ["{pp_stage: 0}", "{pp_stage: 1}", ""]

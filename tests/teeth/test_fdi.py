import pytest

from raydent.errors import RaydentError
from raydent.teeth.fdi import FdiNumber


@pytest.mark.parametrize("text", [16, "16", " 16 ", "16.0", "1.6", "FDI 16"])
def test_from_text_accepts_common_notations(text):
    assert FdiNumber.from_text(text) == FdiNumber(16)


@pytest.mark.parametrize("text", [10, 19, 55, 6, 160, "", "16.5", "UR6", "-16"])
def test_from_text_rejects_all_but_permanent_teeth(text):
    with pytest.raises(RaydentError, match="permanent tooth"):
        FdiNumber.from_text(text)


@pytest.mark.parametrize(
    ("number", "side", "is_upper", "is_molar", "right", "left"),
    [
        (16, "right", True, True, 16, 26),
        (25, "left", True, False, 15, 25),
        (38, "left", False, True, 48, 38),
        (44, "right", False, False, 44, 34),
    ],
)
def test_fdi_number_determines_side_arch_and_tooth_type(
    number, side, is_upper, is_molar, right, left
):
    tooth = FdiNumber(number)
    assert (tooth.side, tooth.is_upper, tooth.is_molar) == (side, is_upper, is_molar)
    assert (tooth.to_side("right"), tooth.to_side("left")) == (FdiNumber(right), FdiNumber(left))

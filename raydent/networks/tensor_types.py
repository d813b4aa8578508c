"""The tensors that pass between networks, by shape."""

from jaxtyping import Float, Int
from torch import Tensor

type RadialMaps = Float[Tensor, "teeth size size"]  # Radial maps, in mm.
type Points = Float[Tensor, "teeth points 3"]
type Features = Float[Tensor, "teeth points channels"]
type PointEncodings = Float[Tensor, "teeth points 2"]  # Map coordinates, from -1 to 1.
type Images = Float[Tensor, "teeth channels size size"]
type Latents = Float[Tensor, "teeth latent_size"]
type Positions = Int[Tensor, " teeth"]  # Values of `FdiNumber.position_index`.
type Scalar = Float[Tensor, ""]

# The first stage of the slim ImVoteNet.
_BASE_: [imvotenet_2d.yaml, base/small_r18.yaml]

"""The words of the activation tables that Apple's compiler emits.

They are published in joshuaswarren/mil-hwx-compiler (plugins/H13/H13ElementwiseConstants.inc), in its fork
aurora-silicon/mil-hwx-compiler, and in the programs of eiln/ane.
"""

# The bounds and their results; the 33 entries; the two outer lines; the index scale; the control word.
TABLE_WORDS = {
    "sigmoid": """c8f8 4829 0000 3c00
        0d7f 1087 1377 1626 1910 1c2b 1eda 21a0 249b 2781 2a12 2cdb 2fa1 31d6 344e 360a 3800
        38fb 39d9 3a8a 3b0c 3b65 3b9f 3bc4 3bdb 3be9 3bf2 3bf8 3bfb 3bfd 3bfe 3bff 3bff
        09ac 170c 163e 3be6 0001 0001""",
    "tanh": """0000 4400 0000 3c00
        0000 2ff5 33d6 35bc 3765 3870 3915 39a2 3a18 3a79 3ac9 3b0a 3b3e 3b67 3b88 3ba2 3bb6
        3bc6 3bd3 3bdd 3be5 3beb 3bef 3bf3 3bf6 3bf8 3bfa 3bfb 3bfc 3bfd 3bfe 3bfe 3bff
        0000 0000 0000 3c00 0003 0060""",
    "gelu": """c466 7c00 0000 7c00
        0000 8e8a 9230 9757 9bf0 a011 a3bf a6ec a9bf ac75 ae67 b03d b11e b184 b104 aecf 922d
        3098 357e 389f 3ab8 3c78 3d9a 3eb9 3fd2 4072 40f8 417c 41fe 427f 4300 4380 4400
        0000 0000 3c00 0000 0002 0001""",
    "silu": """c91a 7c00 0000 7c00
        98cd 9c5e 9e65 a0ef a37b a5a9 a83b aa45 ac8e ae85 b088 b210 b3a9 b470 b460 b284 96fb
        34be 39d0 3ce4 3f0b 409f 41b7 42cc 43dc 4473 44f8 457a 45fc 467e 46fe 477f 47ff
        945d a191 3c00 9c00 0001 0001""",
    "exp2": """ce40 4c00 0000 7c00
        3c00 3c16 3c2d 3c45 3c5d 3c75 3c8e 3ca8 3cc2 3cdc 3cf8 3d14 3d30 3d4d 3d6b 3d89 3da8
        3dc8 3de8 3e09 3e2b 3e4e 3e71 3e95 3eba 3ee0 3f06 3f2e 3f56 3f7f 3fa9 3fd4 4000
        0000 0000 0000 0000 0005 000a""",
    "sqrt": """0000 7c00 0000 7c00
        0000 0000 0000 0000 0000 0000 0000 0000 39a8 3a00 3a53 3aa2 3aee 3b36 3b7c 3bbf 3c00
        3c20 3c3e 3c5c 3c79 3c95 3cb1 3ccc 3ce6 3d00 3d19 3d32 3d4b 3d63 3d7a 3d91 3da8
        0000 0000 0000 0000 0004 00c5""",
    "rsqrt": """0000 7c00 7c00 0000
        0000 0000 0000 0000 0000 0000 0000 0000 3da8 3d55 3d0f 3cd3 3c9e 3c70 3c47 3c22 3c00
        3bc3 3b8b 3b57 3b28 3afc 3ad3 3aac 3a88 3a66 3a47 3a29 3a0c 39f1 39d8 39bf 39a8
        0000 0000 0000 0000 0004 00c6""",
    "reciprocal": """0000 7c00 7c00 0000
        4000 3fc2 3f88 3f50 3f1c 3eeb 3ebd 3e90 3e66 3e3e 3e18 3df4 3dd1 3db0 3d91 3d72 3d55
        3d39 3d1f 3d05 3cec 3cd5 3cbe 3ca8 3c92 3c7e 3c6a 3c57 3c44 3c32 3c21 3c10 3c00
        0000 0000 0000 0000 0006 0067""",
    "log2": """0000 7c00 fc00 0000
        bc00 bba5 bb4d baf7 baa4 ba53 ba04 b9b7 b96d b924 b8dd b897 b853 b811 b79f b720 b6a4
        b62a b5b3 b53e b4cb b45a b3d8 b2ff b22a b159 b08b af83 adf6 ac6f a9dd a5d1 0000
        0000 0000 0000 0000 0006 00c9""",
    # The arctangent is the sum of these two: up to 2, and what it gains beyond.
    "atan_inner": """0000 4000 0000 3c6e
        0000 2bfd 2ff5 31ee 33d7 34d9 35be 3699 376b 3819 3878 38d1 3926 3975 39c0 3a06 3a48
        3a87 3ac1 3af8 3b2b 3b5c 3b89 3bb4 3bdd 3c02 3c14 3c25 3c35 3c44 3c53 3c61 3c6e
        3c00 0000 0000 3c6e 0004 0060""",
    "atan_outer": """4000 67d0 0000 3769
        bc6e 0000 32ff 34c7 356e 35d3 3617 3647 366b 3688 369e 36b1 36c1 36ce 36d9 36e3 36eb
        36f3 36f9 36ff 3705 370a 370e 3712 3716 3719 371c 371f 3722 3724 3727 3729 372b
        0000 0000 0083 372b ffff 0060""",
    "fraction": """fc00 7c00 0000 0000
        0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000
        0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000
        0000 0000 0000 0000 0000 0063""",
    "trunc": """fc00 7c00 fc00 7c00
        0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000
        0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000 0000
        0000 0000 0000 0000 0005 0064""",
    # 0.2x + 0.5, between 0 and 1
    "hard_sigmoid": """c100 4100 0000 3c00
        3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800
        3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800 3800
        3266 3800 3266 3800 0040 0001""",
}

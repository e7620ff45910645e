"""The options that `run` passes on to the script of each part."""

import argparse
import os

IS_SIMULATED = "DROPFORGE_CUDA_STAND_IN" in os.environ


def make_parser(description=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-k", default="", metavar="TEXT", help="run only the cases that contain it")
    parser.add_argument(
        "--sizes",
        choices=["small", "full"],
        default="small" if IS_SIMULATED else "full",
        help="of the timed work; the default is small on the simulated GPU, and else full",
    )
    return parser


def select(cases, arguments):
    return [(name, action) for name, action in cases if arguments.k in name]

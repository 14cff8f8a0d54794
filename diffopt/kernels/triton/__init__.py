"""Kernels for NVIDIA GPUs, one program to a row. They never wait for the host, and a row may have any length.

Each file mirrors the CPU kernel of its name, which describes the algorithm. Nothing imports them until they are used.
"""

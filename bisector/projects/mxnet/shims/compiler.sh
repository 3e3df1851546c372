#!/bin/sh
# Stands for g++ or nvcc, whichever it is named, and adds the bridge's headers. It raises the
# standard to C++17, which today's Thrust and CUB need.
here=${0%/*}
# Submodules that are built in folders of their own use no CUDA, and are left as they are.
[ "${0##*/}" = nvcc ] || [ . -ef "$here/../.." ] || exec g++ "$@"
for word; do
    shift
    case $word in
        *-std=*) word=$(printf %s "$word" | sed -E 's/-std=(c|gnu)\+\+(0x|11|14)/-std=c++17/g') ;;
        *"$here/g++") word=${word%"$here/g++"}g++ ;; # nvcc's host compiler must not add them again
    esac
    set -- "$@" "$word"
done
set -- -std=c++17 -include "$here/bridge.h" "$@"
[ "${0##*/}" = nvcc ] && exec "$here/../nvcc" -Wno-deprecated-gpu-targets "$@"
exec g++ -isystem "$MXBISECT_CUDA/include" -isystem "$MXBISECT_CUDA/include/cccl" "$@"

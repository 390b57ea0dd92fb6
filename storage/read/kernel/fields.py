"""The records that Python and the compiled loop share. Each is a row of 64-bit words."""

# An array. ROW_TYPE numbers each dtype and row shape from 1, and is 0 until the array is loaded.
# PATH, BOUNDS and CRCS are addresses; PATH is 0 in a remote store.
ROW_TYPE, ROWS, ROW_BYTES, CHUNK_ROWS, BLOCK_ROWS, STRIPS, CODEC, WIDTH = range(8)
IS_FLAT, PATH, BOUNDS, CRCS, ARRAY_WORDS = range(8, 13)
RAW, LZ4, ZSTD, BLOSC_ZSTD, LZ4_IN_ZSTD = range(5)

# The head of a crop: a run's size, the first byte kept and the end of the last, and how many outer
# and inner offsets follow.
RUN_BYTES, START, STOP, OUTER_COUNT, INNER_COUNT, CROP_WORDS = range(6)

# A piece is a run of consecutive rows in one block: its block and its chunk, each as the array's
# number above its own; its rows in the block; its first row in the output; and, from a remote
# store, the `id` of the NumPy array that holds its chunk.
BLOCK, CHUNK, FIRST, COUNT, TARGET, FETCHED, PIECE_WORDS = range(7)
PIECE_BYTES = 8 * PIECE_WORDS
ARRAY_SHIFT = 36
IN_ARRAY = (1 << ARRAY_SHIFT) - 1

# A workspace belongs to one thread. That of the thread that asks for a read is also the job, which
# starts with the request. Its arrays come as Python objects, and `plan` puts their data in place.
TABLE, NUMBERS, WANTED_ROWS, CROP, OUT, ARRAY_COUNT, ITEMS, LENGTH, IS_COLD = range(9)
REQUEST_WORDS = 9
# The plan: the memory for pieces and how many it takes, the pieces in order, the largest chunk, and
# the work in decoded bytes. FAULT_KEY is the item or the chunk that a status speaks of.
ROOM, CAPACITY, PIECES, PIECE_COUNT, CHUNK_BYTES, WORK, FAULT_KEY = range(9, 16)
# The progress, which all threads update.
NEXT_PIECE, GRAIN, HALT, FAULTS, FAULT, FINISHED, CHUNKS_DECODED, BYTES_DECODED = range(16, 24)
# A thread's own: the job posted to it, its scratch memory, and what that holds.
POSTED, SCRATCH, PART_BYTES, ZSTD_CONTEXT, FILE, DESCRIPTOR, HELD_START, HELD_STOP = range(24, 32)
# The workspaces of a job's helpers, and room for the C library's structures.
HELPER_COUNT, HELPERS, MUTEX, CONDITION, USAGE, DISK_READS = 32, 33, 48, 64, 80, 111
MOST_SCATTERED = 64
SCATTERED_CRCS, VECTORS = 112, 112 + MOST_SCATTERED
WORKSPACE_WORDS = VECTORS + 4 * MOST_SCATTERED

# Scratch memory is zstd's context, and then three equal parts that can each hold a chunk: as
# stored, as decoded, and halfway between.
CONTEXT_BYTES = 256 << 10
# Adjacent chunks are fetched together up to this size, which stays in the CPU's cache.
FETCH_BYTES = 256 << 10

# What Python asks of the compiled code.
PLAN, RUN, SERVE = range(3)
# And what it answers. The faults are negative, as they also stand in place of an address.
DONE, UNFINISHED, NOT_LOADED, NO_ROOM, UNKNOWN_ARRAY, UNLIKE_ROWS, OUT_OF_RANGE = range(7)
UNREADABLE, ALTERED = -1, -2

/* The C peer: times rows on an MPI library, by the method of worker.py and with its output.
 *
 *     peer [--multiple] [--copy] SAMPLE_SECONDS NAME/BYTES...
 *
 * Ranks are processes or, with -DTHREADCOMM=N, N threads of MPICH's thread communicator.
 * --multiple asks for MPI_THREAD_MULTIPLE. --copy times, in place of each collective, a memcpy
 * of as many bytes as it delivers to each rank. Each row has a twin in calls.py or
 * collectives.py that makes the same calls on the same buffers. */
#define _DEFAULT_SOURCE
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { SAMPLES = 5, MAX_GROWTH = 16, IN_FLIGHT = 64, PAGE = 4096, NUMPY_HUGE_PAGES = 1 << 22 };
static const double LACKING = -1;

typedef struct {
  char name[64];
  MPI_Comm comm;
  int rank, ranks, count; /* count: doubles in one rank's block */
  long bytes;
  double *a, *b, *memory; /* memory: for a window */
} Row;

static double sample_seconds;
static int copy_only;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + 1e-9 * t.tv_nsec;
}

#define IS(text) (strcmp(r->name, text) == 0)
#define STARTS(text) (strncmp(r->name, text, strlen(text)) == 0)
#define TIME(...)                                   \
  ({                                                \
    MPI_Barrier(r->comm);                           \
    MPI_Barrier(r->comm);                           \
    double start = now();                           \
    for (long i = 0; i < n; i++) { __VA_ARGS__; }   \
    now() - start;                                  \
  })

static void use(double *a, int count) {
  for (int i = 0; i < count; i++) a[i] = 0.25 * a[i] + 1.0;
}

/* One way of a round trip. The receiver then updates `used` doubles. */
static double pingpong(Row *r, long n, MPI_Comm comm, int count, MPI_Datatype type, int used) {
  int peer = 1 - r->rank, any = IS("pingpong_any");
  int source = any ? MPI_ANY_SOURCE : peer, tag = any ? MPI_ANY_TAG : 0;
  return TIME(if (r->rank == 0) MPI_Send(r->a, count, type, peer, 0, comm);
              MPI_Recv(r->a, count, type, source, tag, comm, MPI_STATUS_IGNORE);
              use(r->a, used);
              if (r->rank == 1) MPI_Send(r->a, count, type, peer, 0, comm)) / 2;
}

static double pingpong_split(Row *r, long n) {
  MPI_Comm derived;
  MPI_Comm_split(r->comm, 0, r->rank, &derived);
  double seconds = pingpong(r, n, derived, r->count, MPI_DOUBLE, 0);
  MPI_Comm_free(&derived);
  return seconds;
}

/* u[:, 0, :] or u[:, :, 0] of a cube. */
static double face(Row *r, long n) {
  int edge = lround(sqrt(r->count));
  MPI_Datatype type;
  if (IS("face_j")) MPI_Type_vector(edge, edge, edge * edge, MPI_DOUBLE, &type);
  else MPI_Type_vector(edge * edge, 1, edge, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  double seconds = pingpong(r, n, r->comm, 1, type, 0);
  MPI_Type_free(&type);
  return seconds;
}

static double stream(Row *r, long n) {
  MPI_Request requests[IN_FLIGHT];
  MPI_Status statuses[IN_FLIGHT];
  int peer = 1 - r->rank, count = r->count;
  return TIME(
      for (int k = 0; k < IN_FLIGHT; k++)
        if (r->rank == 0) MPI_Isend(r->a + k * count, count, MPI_DOUBLE, peer, 0, r->comm, requests + k);
        else MPI_Irecv(r->a + k * count, count, MPI_DOUBLE, peer, 0, r->comm, requests + k);
      MPI_Waitall(IN_FLIGHT, requests, statuses);
      if (r->rank == 0) MPI_Recv(r->b, 1, MPI_DOUBLE, peer, 1, r->comm, MPI_STATUS_IGNORE);
      else MPI_Send(r->b, 1, MPI_DOUBLE, peer, 1, r->comm)) / IN_FLIGHT;
}

static double ring(Row *r, long n) {
  int right = (r->rank + 1) % r->ranks, left = (r->rank + r->ranks - 1) % r->ranks;
  return TIME(MPI_Sendrecv(r->a, r->count, MPI_DOUBLE, right, 0, r->b, r->count, MPI_DOUBLE, left, 0,
                           r->comm, MPI_STATUS_IGNORE));
}

/* The ping-pongs of messages.py. */
#define IGNORE MPI_STATUS_IGNORE
#define MESSAGE r->a, r->count, MPI_DOUBLE, peer, 0, r->comm
#define SEND MPI_Send(MESSAGE)
#define RECV MPI_Recv(MESSAGE, IGNORE)
#define ANY MPI_ANY_SOURCE, MPI_ANY_TAG, r->comm
#define COUNT MPI_Get_count(&status, MPI_DOUBLE, &count)
#define PROBED COUNT, MPI_Recv(r->a, count, MPI_DOUBLE, status.MPI_SOURCE, status.MPI_TAG, r->comm, IGNORE)
#define TRIPS(name, send, ...) \
  if (IS("pingpong_" name)) return TIME(if (peer) send; __VA_ARGS__; if (!peer) send) / 2

static double spelt_pingpong(Row *r, long n) {
  int peer = 1 - r->rank, count, done;
  MPI_Status status;
  MPI_Request request;
  MPI_Message message;
  TRIPS("typed", SEND, RECV);
  TRIPS("status", SEND, MPI_Recv(r->a, r->count, MPI_DOUBLE, ANY, &status), COUNT);
  TRIPS("ssend", MPI_Ssend(MESSAGE), RECV);
  TRIPS("bsend", MPI_Bsend(MESSAGE), RECV);
  TRIPS("wait", (MPI_Isend(MESSAGE, &request), MPI_Wait(&request, IGNORE)),
        MPI_Irecv(MESSAGE, &request), MPI_Wait(&request, IGNORE));
  TRIPS("test", SEND, MPI_Irecv(MESSAGE, &request); do MPI_Test(&request, &done, IGNORE); while (!done));
  TRIPS("probe", SEND, MPI_Probe(ANY, &status), PROBED);
  TRIPS("iprobe", SEND, do MPI_Iprobe(ANY, &done, &status); while (!done); PROBED);
  TRIPS("mprobe", SEND, MPI_Mprobe(peer, 0, r->comm, &message, IGNORE),
        MPI_Mrecv(r->a, r->count, MPI_DOUBLE, &message, IGNORE));
  return LACKING;
}

static double with_attached_buffer(Row *r, long n) {
  int size = 4 * (r->bytes + MPI_BSEND_OVERHEAD);
  void *room = malloc(size);
  MPI_Buffer_attach(room, size);
  double seconds = spelt_pingpong(r, n);
  MPI_Buffer_detach(&room, &size);
  free(room);
  return seconds;
}

/* The steps of messages.py. */
#define BLOCK(array, k) r->array + k * r->count, r->count, MPI_DOUBLE
#define FOUR(receive, send)                                                                              \
  receive(BLOCK(b, 0), left, 0, circle, requests), receive(BLOCK(b, 1), right, 1, circle, requests + 1), \
  send(BLOCK(a, 0), right, 0, circle, requests + 2), send(BLOCK(a, 1), left, 1, circle, requests + 3)
#define HALO FOUR(MPI_Irecv, MPI_Isend)

static double step(Row *r, long n, MPI_Comm circle) {
  int left, right, done, indices[4];
  MPI_Request requests[4];
  MPI_Status *volatile none = MPI_STATUSES_IGNORE; /* gcc takes MPICH's for too short an array */
  MPI_Cart_shift(circle, 0, 1, &left, &right);
  if (IS("halo")) return TIME(HALO; MPI_Waitall(4, requests, none));
  if (IS("halo_waitany")) return TIME(HALO; for (int k = 0; k < 4; k++) MPI_Waitany(4, requests, indices, IGNORE));
  if (IS("halo_waitsome"))
    return TIME(HALO; do MPI_Waitsome(4, requests, &done, indices, none); while (done != MPI_UNDEFINED));
  if (IS("halo_testall")) return TIME(HALO; do MPI_Testall(4, requests, &done, none); while (!done));
  if (IS("halo_sendrecv"))
    return TIME(MPI_Sendrecv(BLOCK(a, 0), right, 0, BLOCK(b, 0), left, MPI_ANY_TAG, circle, IGNORE);
                MPI_Sendrecv(BLOCK(a, 1), left, 0, BLOCK(b, 1), right, MPI_ANY_TAG, circle, IGNORE));
  if (IS("shift_replace")) return TIME(MPI_Sendrecv_replace(BLOCK(a, 0), right, 0, left, MPI_ANY_TAG, circle, IGNORE));
  if (IS("shift_wait"))
    return TIME(MPI_Isendrecv(BLOCK(a, 0), right, 0, BLOCK(b, 0), left, 0, circle, requests); MPI_Wait(requests, IGNORE));
  if (IS("cancel"))
    return TIME(MPI_Irecv(BLOCK(b, 0), left, 0, circle, requests); MPI_Cancel(requests); MPI_Wait(requests, IGNORE));
  if (!IS("halo_persistent")) return LACKING;
  FOUR(MPI_Recv_init, MPI_Send_init);
  double seconds = TIME(MPI_Startall(4, requests); MPI_Waitall(4, requests, none));
  for (int k = 0; k < 4; k++) MPI_Request_free(requests + k);
  return seconds;
}

static int is_step(Row *r) { return STARTS("halo") || STARTS("shift") || IS("cancel"); }

static double step_on_circle(Row *r, long n) {
  MPI_Comm circle;
  MPI_Cart_create(r->comm, 1, &r->ranks, (int[]){1}, 0, &circle);
  double seconds = step(r, n, circle);
  MPI_Comm_free(&circle);
  return seconds;
}

static double allreduce(Row *r, long n, int count, MPI_Datatype type, int used) {
  return TIME(MPI_Allreduce(r->a, r->b, count, type, MPI_SUM, r->comm); use(r->b, used);
              MPI_Allreduce(r->b, r->a, count, type, MPI_SUM, r->comm); use(r->a, used)) / 2;
}

#define ENDS(text) (strlen(r->name) > strlen(text) && !strcmp(strchr(r->name, 0) - strlen(text), text))
#define LOOP(text) (strcmp(loop, text) == 0)
#define THERE peer, at, count, MPI_DOUBLE
#define PUT MPI_Put(r->a, count, MPI_DOUBLE, THERE, win)
#define FLUSH MPI_Win_flush(peer, win)
#define WAIT MPI_Wait(&request, MPI_STATUS_IGNORE)

static double accesses(Row *r, long n, const char *loop, MPI_Win win, MPI_Aint at) {
  int peer = 1 - r->rank, count = r->count;
  double *a = r->a, *b = r->b;
  long one = 1, zero = 0, old;
  MPI_Datatype T = MPI_DOUBLE;
  MPI_Request request;
  if (LOOP("put")) return TIME(PUT; FLUSH);
  if (LOOP("get")) return TIME(MPI_Get(a, count, T, THERE, win); FLUSH);
  if (LOOP("get_waiting"))
    return TIME(if (!r->rank) MPI_Get(a, count, T, THERE, win), FLUSH; if (i == n - 1) MPI_Barrier(r->comm));
  if (LOOP("accumulate")) return TIME(MPI_Accumulate(a, count, T, THERE, MPI_SUM, win); FLUSH);
  if (LOOP("get_accumulate")) return TIME(MPI_Get_accumulate(a, count, T, b, count, T, THERE, MPI_SUM, win); FLUSH);
  if (LOOP("fetch_and_op")) return TIME(MPI_Fetch_and_op(&one, &old, MPI_LONG, peer, at, MPI_SUM, win); FLUSH);
  if (LOOP("compare_and_swap")) return TIME(MPI_Compare_and_swap(&zero, &zero, &old, MPI_LONG, peer, at, win); FLUSH);
  if (LOOP("rput")) return TIME(MPI_Rput(a, count, T, THERE, win, &request); WAIT; FLUSH);
  if (LOOP("rget")) return TIME(MPI_Rget(a, count, T, THERE, win, &request); WAIT);
  if (LOOP("raccumulate")) return TIME(MPI_Raccumulate(a, count, T, THERE, MPI_SUM, win, &request); WAIT; FLUSH);
  if (LOOP("rget_accumulate"))
    return TIME(MPI_Rget_accumulate(a, count, T, b, count, T, THERE, MPI_SUM, win, &request); WAIT);
  if (LOOP("flushes"))
    return TIME(PUT; MPI_Win_flush_local(peer, win); PUT; MPI_Win_flush_local_all(win);
                PUT; MPI_Win_flush_all(win); MPI_Win_sync(win));
  return LACKING;
}

static double post_and_start(Row *r, long n, MPI_Win win, MPI_Aint at) {
  int peer = 1 - r->rank, count = r->count, done;
  MPI_Group everyone, other;
  MPI_Comm_group(r->comm, &everyone);
  MPI_Group_incl(everyone, 1, &peer, &other);
  double seconds = TIME(MPI_Win_post(other, 0, win); MPI_Win_start(other, 0, win); PUT; MPI_Win_complete(win);
                        if (i & 1) for (done = 0; !done;) MPI_Win_test(win, &done);
                        else MPI_Win_wait(win));
  MPI_Group_free(&other);
  MPI_Group_free(&everyone);
  return seconds;
}

static double epochs(Row *r, long n, const char *loop, MPI_Win win, MPI_Aint at) {
  int peer = LOOP("epoch_contended") ? 0 : 1 - r->rank, count = r->count;
  int type = LOOP("epoch_shared") ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE;
  double *base;
  MPI_Win made;
  if (LOOP("epoch_all")) return TIME(MPI_Win_lock_all(0, win); PUT; MPI_Win_unlock_all(win));
  if (LOOP("epoch_fence")) return MPI_Win_fence(0, win), TIME(PUT; MPI_Win_fence(0, win));
  if (LOOP("epoch_post")) return post_and_start(r, n, win, at);
  if (LOOP("epoch_life"))
    return TIME(MPI_Win_allocate(r->bytes, 8, MPI_INFO_NULL, r->comm, &base, &made); MPI_Win_free(&made);
                MPI_Win_allocate_shared(r->bytes, 8, MPI_INFO_NULL, r->comm, &base, &made); MPI_Win_free(&made);
                MPI_Win_create(r->a, r->bytes, 8, MPI_INFO_NULL, r->comm, &made); MPI_Win_free(&made));
  return TIME(MPI_Win_lock(type, peer, 0, win); PUT; MPI_Win_unlock(peer, win));
}

/* A row of windows.py. The hint of a `_hinted` window is the default here. */
static double one_sided(Row *r, long n) {
  int peer = (r->rank + 1) % r->ranks, count = r->count, in_epochs = STARTS("epoch");
  int created = ENDS("_created") || ENDS("_hinted"), dynamic = ENDS("_dynamic");
  char loop[sizeof r->name];
  strcpy(loop, r->name);
  if (created || dynamic) *strrchr(loop, '_') = 0;
  double *base = r->memory;
  MPI_Aint at = 0, mine = (MPI_Aint)base;
  MPI_Win win;
  if (created) MPI_Win_create(base, r->bytes, sizeof(double), MPI_INFO_NULL, r->comm, &win);
  else if (!dynamic) MPI_Win_allocate(r->bytes, sizeof(double), MPI_INFO_NULL, r->comm, &base, &win);
  else {
    MPI_Win_create_dynamic(MPI_INFO_NULL, r->comm, &win);
    MPI_Win_attach(win, base, r->bytes);
    MPI_Sendrecv(&mine, 1, MPI_AINT, peer, 0, &at, 1, MPI_AINT, peer, 0, r->comm, MPI_STATUS_IGNORE);
  }
  MPI_Win_lock_all(0, win);
  PUT; /* zeroes and maps the pages */
  FLUSH;
  if (in_epochs) MPI_Win_unlock_all(win), MPI_Barrier(r->comm);
  double seconds = (in_epochs ? epochs : accesses)(r, n, loop, win, at);
  if (!in_epochs) MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  return seconds;
}

static int is_one_sided(Row *r) {
  const char *starts[] = {"put", "get", "rput", "rget", "accumulate", "raccumulate", "fetch_", "compare_", "flushes", "epoch_"};
  for (size_t k = 0; k < sizeof starts / sizeof *starts; k++)
    if (STARTS(starts[k])) return 1;
  return 0;
}

static double bare_copy(Row *r, long n, int blocks) {
  return TIME(memcpy(r->b, r->a, blocks * r->bytes); __asm__ volatile("" ::: "memory"));
}

/* The three forms of one collective, which delivers `blocks` blocks to this rank. */
#define COLLECTIVE(Name, name, blocks, ...)                                             \
  if (IS(#name)) return copy_only ? bare_copy(r, n, blocks) : TIME(MPI_##Name(__VA_ARGS__)); \
  if (IS("i" #name) && !copy_only)                                                      \
    return TIME(MPI_I##name(__VA_ARGS__, &request); MPI_Wait(&request, MPI_STATUS_IGNORE)); \
  if (IS(#name "_init") && !copy_only) {                                                \
    MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request);                            \
    double seconds = TIME(MPI_Start(&request); MPI_Wait(&request, MPI_STATUS_IGNORE));  \
    MPI_Request_free(&request);                                                         \
    return seconds;                                                                     \
  }

static double collective(Row *r, long n, MPI_Comm comm) {
  double *a = r->a, *b = r->b;
  int c = r->count, all = r->ranks, root = r->rank == 0, counts[all], displs[all], starts[all];
  MPI_Aint addresses[all];
  MPI_Datatype T = MPI_DOUBLE, types[all];
  for (int k = 0; k < all; k++)
    counts[k] = c, displs[k] = k * c, addresses[k] = starts[k] = k * r->bytes, types[k] = T;
  MPI_Request request;
  COLLECTIVE(Barrier, barrier, 0, comm)
  COLLECTIVE(Bcast, bcast, !root, a, c, T, 0, comm)
  COLLECTIVE(Reduce, reduce, root, a, b, c, T, MPI_SUM, 0, comm)
  COLLECTIVE(Allreduce, allreduce, 1, a, b, c, T, MPI_SUM, comm)
  COLLECTIVE(Scan, scan, 1, a, b, c, T, MPI_SUM, comm)
  COLLECTIVE(Exscan, exscan, !root, a, b, c, T, MPI_SUM, comm)
  COLLECTIVE(Reduce_scatter, reduce_scatter, 1, a, b, counts, T, MPI_SUM, comm)
  COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, 1, a, b, c, T, MPI_SUM, comm)
  COLLECTIVE(Gather, gather, root * all, a, c, T, b, c, T, 0, comm)
  COLLECTIVE(Gatherv, gatherv, root * all, a, c, T, b, counts, displs, T, 0, comm)
  COLLECTIVE(Scatter, scatter, 1, a, c, T, b, c, T, 0, comm)
  COLLECTIVE(Scatterv, scatterv, 1, a, counts, displs, T, b, c, T, 0, comm)
  COLLECTIVE(Allgather, allgather, all, a, c, T, b, c, T, comm)
  COLLECTIVE(Allgatherv, allgatherv, all, a, c, T, b, counts, displs, T, comm)
  COLLECTIVE(Alltoall, alltoall, all, a, c, T, b, c, T, comm)
  COLLECTIVE(Alltoallv, alltoallv, all, a, counts, displs, T, b, counts, displs, T, comm)
  COLLECTIVE(Alltoallw, alltoallw, all, a, counts, starts, types, b, counts, starts, types, comm)
  COLLECTIVE(Neighbor_allgather, neighbor_allgather, 2, a, c, T, b, c, T, comm)
  COLLECTIVE(Neighbor_allgatherv, neighbor_allgatherv, 2, a, c, T, b, counts, displs, T, comm)
  COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, 2, a, c, T, b, c, T, comm)
  COLLECTIVE(Neighbor_alltoallv, neighbor_alltoallv, 2, a, counts, displs, T, b, counts, displs, T, comm)
  COLLECTIVE(Neighbor_alltoallw, neighbor_alltoallw, 2, a, counts, addresses, types, b, counts, addresses, types, comm)
  return LACKING;
}

static double collective_on_grid(Row *r, long n) {
  Row bare = *r;
  if (ENDS("_cart")) *strrchr(bare.name, '_') = 0;
  MPI_Comm circle;
  MPI_Cart_create(r->comm, 1, &r->ranks, (int[]){1}, 0, &circle);
  double seconds = collective(&bare, n, circle);
  MPI_Comm_free(&circle);
  return seconds;
}

/* Seconds that this rank takes for n operations, or LACKING. */
static double sample(Row *r, long n) {
  int floats = r->bytes / sizeof(float);
  int windowed = is_one_sided(r);
  MPI_Comm dup;
#ifdef THREADCOMM
  if (windowed || STARTS("i") || strstr(r->name, "_init") || STARTS("neighbor") || ENDS("_cart"))
    return LACKING;
  /* In MPICH 5.0 it hangs on wildcard receives and crashes in Sendrecv. */
  if (IS("pingpong_split") || IS("pingpong_any") || IS("ring")) return LACKING;
  /* It also hangs when a rank runs far ahead in small rooted collectives. */
  if (r->bytes == 8 && (IS("bcast") || IS("reduce") || STARTS("gather") || STARTS("scatter"))) return LACKING;
#endif
  if (copy_only) return collective(r, n, r->comm);
  if (IS("pingpong") || IS("pingpong_any")) return pingpong(r, n, r->comm, r->count, MPI_DOUBLE, 0);
  if (IS("pingpong_used")) return pingpong(r, n, r->comm, r->count, MPI_DOUBLE, r->count);
  if (IS("pingpong_f32")) return pingpong(r, n, r->comm, floats, MPI_FLOAT, 0);
  if (IS("pingpong_split")) return pingpong_split(r, n);
  if (IS("face_j") || IS("face_k")) return face(r, n);
  if (STARTS("pingpong_")) return (IS("pingpong_bsend") ? with_attached_buffer : spelt_pingpong)(r, n);
  if (is_step(r)) return step_on_circle(r, n);
  if (STARTS("stream")) return stream(r, n);
  if (IS("ring")) return ring(r, n);
  if (IS("allreduce")) return allreduce(r, n, r->count, MPI_DOUBLE, 0);
  if (IS("allreduce_used")) return allreduce(r, n, r->count, MPI_DOUBLE, r->count);
  if (IS("allreduce_f32")) return allreduce(r, n, floats, MPI_FLOAT, 0);
  if (IS("dup_free")) return TIME(MPI_Comm_dup(r->comm, &dup); MPI_Comm_free(&dup));
  if (windowed) return one_sided(r, n);
  if (strstr(r->name, "neighbor") || ENDS("_cart")) return collective_on_grid(r, n);
  return collective(r, n, r->comm);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Seconds per operation: the slowest rank's, and the median of samples that are long enough. */
static double measure(Row *r) {
  if (sample(r, 1) == LACKING) return LACKING;
  double samples[SAMPLES];
  long n = 1;
  for (int taken = 0; taken < SAMPLES;) {
    double mine = sample(r, n), slowest;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, r->comm);
    if (slowest >= sample_seconds / 2) samples[taken++] = slowest / n;
    else n = ceil(n * sample_seconds / fmax(slowest, sample_seconds / MAX_GROWTH)), taken = 0;
  }
  qsort(samples, SAMPLES, sizeof *samples, ascending);
  return samples[SAMPLES / 2];
}

/* Page-aligned zeros, with the huge pages that NumPy asks for. */
static double *zeros(size_t bytes) {
  bytes = (bytes / PAGE + 1) * PAGE;
  double *memory = aligned_alloc(PAGE, bytes);
  if (!memory) perror("peer"), MPI_Abort(MPI_COMM_WORLD, 1);
  if (bytes >= NUMPY_HUGE_PAGES) madvise(memory, bytes, MADV_HUGEPAGE);
  return memset(memory, 0, bytes);
}

static long blocks(Row *r) {
  if (STARTS("stream")) return IN_FLIGHT;
  if (is_step(r)) return 2;
  if (STARTS("face")) return lround(sqrt(r->count));
  if (strstr(r->name, "gather") || strstr(r->name, "scatter") || strstr(r->name, "alltoall")) return r->ranks;
  return 1;
}

static void run(MPI_Comm comm, char **rows) {
  Row row = {.comm = comm}, *r = &row;
  MPI_Comm_rank(comm, &r->rank);
  MPI_Comm_size(comm, &r->ranks);
  if (r->rank == 0) puts("bench ready"), fflush(stdout);
  for (; *rows; rows++) {
    if (sscanf(*rows, "%63[^/]/%ld", r->name, &r->bytes) != 2 || r->bytes < 0) {
      fprintf(stderr, "peer: a row is NAME/BYTES, not %s\n", *rows);
      MPI_Abort(MPI_COMM_WORLD, 2);
    }
    r->count = r->bytes / sizeof(double);
    r->a = zeros(blocks(r) * r->bytes);
    r->b = zeros(blocks(r) * r->bytes);
    r->memory = zeros(is_one_sided(r) * r->bytes);
    double seconds = measure(r);
    if (r->rank == 0) {
      if (seconds == LACKING) printf("bench lacks %s\n", *rows);
      else printf("bench value %s %.6e\n", *rows, seconds);
      fflush(stdout);
    }
    free(r->a);
    free(r->b);
    free(r->memory);
  }
}

int main(int argc, char **argv) {
  int level = MPI_THREAD_SINGLE, provided;
  char **argument = argv + 1;
  for (; *argument; argument++)
    if (strcmp(*argument, "--multiple") == 0) level = MPI_THREAD_MULTIPLE;
    else if (strcmp(*argument, "--copy") == 0) copy_only = 1;
    else break;
  if (!*argument || (sample_seconds = atof(*argument++)) <= 0) {
    fputs("usage: peer [--multiple] [--copy] SAMPLE_SECONDS NAME/BYTES...\n", stderr);
    return 2;
  }
  MPI_Init_thread(NULL, NULL, level, &provided);
  if (provided < level) fputs("peer: no MPI_THREAD_MULTIPLE\n", stderr), MPI_Abort(MPI_COMM_WORLD, 1);
#ifdef THREADCOMM
  MPI_Comm threads;
  MPIX_Threadcomm_init(MPI_COMM_WORLD, THREADCOMM, &threads);
#pragma omp parallel num_threads(THREADCOMM)
  {
    MPIX_Threadcomm_start(threads);
    run(threads, argument);
    MPIX_Threadcomm_finish(threads);
  }
  MPIX_Threadcomm_free(&threads);
#else
  run(MPI_COMM_WORLD, argument);
#endif
  return MPI_Finalize();
}

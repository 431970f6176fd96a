#include "client/cli/sound.h"

#ifdef HAVE_SNDFILE

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/wav.h"

/* Sizes in a WAV header have 32 bits. */
#define MAX_WAV_BYTES (UINT32_MAX - 4096)
/* Some recorders pad their header to a page; a file that is larger holds more than a header. */
#define MAX_HEADER_BYTES 4096

struct sound {
	SNDFILE *handle;

	/* Reading */
	struct file file;
	sf_count_t position;

	/* Writing */
	const char *path;
	uint64_t frame_bytes, n_bytes;
};

/* The file being written, where a signal handler can find it. */
static char draft[PATH_MAX + 32];

static sf_count_t get_length(void *data)
{
	return (sf_count_t)((struct sound *)data)->file.size;
}

static sf_count_t tell(void *data)
{
	return ((struct sound *)data)->position;
}

static sf_count_t seek(sf_count_t offset, int whence, void *data)
{
	struct sound *sound = data;
	sf_count_t from = whence == SEEK_CUR ? sound->position : whence == SEEK_END ? get_length(data) : 0;

	if (offset < -from || offset > INT64_MAX - from)
		return -1;
	return sound->position = from + offset;
}

static sf_count_t read_bytes(void *bytes, sf_count_t count, void *data)
{
	struct sound *sound = data;

	count = XNND_MIN(count, get_length(data) - sound->position);
	if (count <= 0)
		return 0;
	memcpy(bytes, sound->file.data + sound->position, (size_t)count);
	sound->position += count;
	return count;
}

int sound_open(const struct file *file, struct sound **out, struct sound_format *format, struct xnnd_error *err)
{
	SF_VIRTUAL_IO io = { .get_filelen = get_length, .seek = seek, .read = read_bytes, .tell = tell };
	SF_INFO info = { 0 };
	int rc = wav_mend_sizes(file, &format->warning, err);

	if (rc < 0)
		return rc;

	struct sound *sound = calloc(1, sizeof(*sound));

	if (!sound)
		return xnnd_error_no_memory(err);
	sound->file = *file;
	sound->handle = sf_open_virtual(&io, SFM_READ, &info, sound);
	if (!sound->handle) {
		free(sound);
		return xnnd_error_set(err, sf_error(NULL) == SF_ERR_UNRECOGNISED_FORMAT ? -ENOMSG : -EBADMSG,
				      "cannot read it as sound: %s", sf_strerror(NULL));
	}
	if (info.frames == 0 && file->size > MAX_HEADER_BYTES) {
		sf_close(sound->handle);
		free(sound);
		return xnnd_error_set(err, -EBADMSG,
				      "its header says that there is no sound in its %zu bytes; "
				      "the recording may not have been closed",
				      file->size);
	}
	format->rate = (uint32_t)info.samplerate;
	format->n_channels = (uint32_t)info.channels;
	format->n_frames = info.frames == SF_COUNT_MAX ? 0 : (uint64_t)info.frames;
	*out = sound;
	return 0;
}

void sound_rewind(struct sound *sound)
{
	sf_seek(sound->handle, 0, SEEK_SET);
}

int sound_read(struct sound *sound, float *samples, uint32_t n_frames, struct xnnd_error *err)
{
	sf_count_t n_read = sf_readf_float(sound->handle, samples, n_frames);

	if (sf_error(sound->handle))
		return xnnd_error_set(err, -EBADMSG, "%s: %s", sound->file.name, sf_strerror(sound->handle));
	return (int)n_read;
}

static void on_fatal_signal(int number)
{
	unlink(draft);
	raise(number);
}

static void remove_draft_on_signals(void)
{
	static const int numbers[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ };
	const struct sigaction action = { .sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND };

	for (size_t i = 0; i < XNND_COUNT(numbers); i++) {
		struct sigaction old;

		/* One that is ignored, as under nohup, stays so. */
		if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
			sigaction(numbers[i], &action, NULL);
	}
}

int sound_create(const char *path, const struct sound_format *format, struct sound **out, struct xnnd_error *err)
{
	SF_INFO info = { .samplerate = (int)format->rate,
			 .channels = (int)format->n_channels,
			 .format = SF_FORMAT_WAV | SF_FORMAT_FLOAT };
	struct sound *sound = calloc(1, sizeof(*sound));

	if (!sound)
		return xnnd_error_no_memory(err);
	sound->path = path;
	sound->frame_bytes = format->n_channels * sizeof(float);
	snprintf(draft, sizeof(draft), "%s.%d.part", path, (int)getpid());
	remove_draft_on_signals();

	int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	if (fd >= 0)
		sound->handle = sf_open_fd(fd, SFM_WRITE, &info, SF_TRUE);
	if (!sound->handle) {
		xnnd_error_set(err, 0, "%s: %s", path, fd < 0 ? strerror(errno) : sf_strerror(NULL));
		sound_free(sound);
		return -EIO;
	}
	/* The peak chunk has a time stamp, and equal results should be equal files. */
	sf_command(sound->handle, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE);
	*out = sound;
	return 0;
}

int sound_write(struct sound *sound, const float *samples, uint32_t n_frames, struct xnnd_error *err)
{
	sound->n_bytes += n_frames * sound->frame_bytes;
	if (sound->n_bytes > MAX_WAV_BYTES)
		return xnnd_error_set(err, -EFBIG, "%s: a WAV file holds at most 4 GiB; split the input", sound->path);
	if (sf_writef_float(sound->handle, samples, n_frames) != n_frames)
		return xnnd_error_set(err, -EIO, "%s: %s", sound->path, sf_strerror(sound->handle));
	return 0;
}

int sound_finish(struct sound *sound, struct xnnd_error *err)
{
	int failure = sf_close(sound->handle);

	sound->handle = NULL;
	if (failure)
		return xnnd_error_set(err, -EIO, "%s: %s", sound->path, sf_error_number(failure));
	if (rename(draft, sound->path) < 0)
		return xnnd_error_set(err, -errno, "%s: %s", sound->path, strerror(errno));
	return 0;
}

void sound_free(struct sound *sound)
{
	if (!sound)
		return;
	if (sound->handle)
		sf_close(sound->handle);
	if (sound->path)
		unlink(draft);
	free(sound->file.data);
	free(sound);
}

#else

static int refuse(struct xnnd_error *err)
{
	return xnnd_error_set(err, -ENOTSUP,
			      "this xnnctl was built without libsndfile, so it takes only .npy and JSON");
}

int sound_open(const struct file *file, struct sound **out XNND_UNUSED, struct sound_format *format XNND_UNUSED,
	       struct xnnd_error *err)
{
	return file_has(file, 8, "WAVE") || file_has(file, 0, "fLaC") || file_has(file, 0, "OggS") ? refuse(err)
												   : -ENOMSG;
}

void sound_rewind(struct sound *sound XNND_UNUSED)
{
}

int sound_read(struct sound *sound XNND_UNUSED, float *samples XNND_UNUSED, uint32_t n_frames XNND_UNUSED,
	       struct xnnd_error *err)
{
	return refuse(err);
}

int sound_create(const char *path XNND_UNUSED, const struct sound_format *format XNND_UNUSED,
		 struct sound **out XNND_UNUSED, struct xnnd_error *err)
{
	return refuse(err);
}

int sound_write(struct sound *sound XNND_UNUSED, const float *samples XNND_UNUSED, uint32_t n_frames XNND_UNUSED,
		struct xnnd_error *err)
{
	return refuse(err);
}

int sound_finish(struct sound *sound XNND_UNUSED, struct xnnd_error *err)
{
	return refuse(err);
}

void sound_free(struct sound *sound XNND_UNUSED)
{
}

#endif

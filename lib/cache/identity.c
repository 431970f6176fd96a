#include "lib/cache/identity.h"

#include <cpuinfo.h>
#include <link.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/base/macros.h"

static const char *address_of(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	return (const char *)(object->dlpi_addr + segment->p_vaddr);
}

static bool holds_this_code(const struct dl_phdr_info *object)
{
	static const char marker;

	for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    (uintptr_t)&marker - (uintptr_t)address_of(object, segment) < segment->p_memsz)
			return true;
	return false;
}

static bool add_build_id(const char *notes, const ElfW(Phdr) * segment, uint64_t *hash)
{
	size_t alignment = segment->p_align == 8 ? 8 : 4;

	for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment->p_memsz;) {
		const ElfW(Nhdr) *note = (const void *)(notes + at);
		size_t id_at = XNND_ROUND_UP(at + sizeof(*note) + note->n_namesz, alignment);

		if (note->n_type == NT_GNU_BUILD_ID) {
			*hash = xnnd_hash_keyed(notes + id_at, note->n_descsz, *hash);
			return true;
		}
		at = XNND_ROUND_UP(id_at + note->n_descsz, alignment);
	}
	return false;
}

/* By its build id or, if it was linked without one, by its code. */
static int add_object(struct dl_phdr_info *object, size_t size XNND_UNUSED, void *context)
{
	const ElfW(Phdr) *end = object->dlpi_phdr + object->dlpi_phnum;
	uint64_t *hash = context;

	if (!holds_this_code(object) && !strstr(object->dlpi_name, "libXNNPACK"))
		return 0;
	for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++)
		if (segment->p_type == PT_NOTE && add_build_id(address_of(object, segment), segment, hash))
			return 0;
	for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			*hash = xnnd_hash_keyed(address_of(object, segment), segment->p_filesz, *hash);
	return 0;
}

/* XNNPACK chooses its layouts by the features and the kinds of cores, and tiles may follow the sizes of caches. */
static uint64_t add_processor(uint64_t hash)
{
	if (!cpuinfo_initialize())
		return hash;

	const struct cpuinfo_cache *caches[] = { cpuinfo_get_l1d_cache(0), cpuinfo_get_l2_cache(0) };

	hash = xnnd_hash_keyed(&cpuinfo_isa, sizeof(cpuinfo_isa), hash);
	for (uint32_t i = 0; i < cpuinfo_get_uarchs_count(); i++)
		hash = xnnd_hash_keyed(&cpuinfo_get_uarch(i)->uarch, sizeof(enum cpuinfo_uarch), hash);
	for (size_t i = 0; i < XNND_COUNT(caches); i++)
		if (caches[i])
			hash = xnnd_hash_keyed(&caches[i]->size, sizeof(caches[i]->size), hash);
	return hash;
}

uint64_t xnnd_identity(const char *isa)
{
	uint64_t hash = xnnd_hash_keyed(isa, strlen(isa), 0);

	dl_iterate_phdr(add_object, &hash);
	return add_processor(hash);
}

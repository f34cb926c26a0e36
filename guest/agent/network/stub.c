#include "agent/network/stub.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <netinet/in.h>
#include <string.h>

#include "agent/network/synthetic.h"

/* The header's 16-bit words, and the bits of its flags: section 4.1.1. */
enum {
    AT_FLAGS = 2,
    AT_QUESTION_COUNT = 4,
    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
};

enum {
    POINTER_TO_QUESTION = 0xc000 | NS_HFIXEDSZ,
    TTL_S = 60,
};

struct question {
    struct bytes encoded;
    char name[SYNTHETIC_NAME_SIZE]; /* in lower case, with no final dot */
    bool is_host_name;
    unsigned type;
    unsigned class;
};

static unsigned word_at(const uint8_t *data)
{
    return (unsigned)data[0] << 8 | data[1];
}

static void put_word(struct buffer *reply, unsigned word)
{
    buffer_append(reply, (uint8_t[]){(uint8_t)(word >> 8), (uint8_t)word}, NS_INT16SZ);
}

/* The first name in a message has nothing to point back to, so compression is refused. */
static bool parse_question(struct bytes query, struct question *question)
{
    const uint8_t *start = query.data + NS_HFIXEDSZ;
    size_t size = query.size - NS_HFIXEDSZ;
    size_t length = 0;
    size_t at = 0;

    question->is_host_name = true;
    while (at < size && start[at] != 0) {
        size_t label = start[at++];

        if (label > NS_MAXLABEL || label > size - at || at + label > sizeof(question->name))
            return false;
        if (length > 0)
            question->name[length++] = '.';
        for (; label > 0; label--, at++) {
            question->is_host_name &= isalnum(start[at]) || start[at] == '-' || start[at] == '_';
            question->name[length++] = (char)tolower(start[at]);
        }
    }
    if (size - at < 1 + NS_QFIXEDSZ)
        return false;
    question->name[length] = '\0';
    question->type = word_at(start + at + 1);
    question->class = word_at(start + at + 1 + NS_INT16SZ);
    question->encoded = (struct bytes){start, at + 1 + NS_QFIXEDSZ};
    return true;
}

static bool is_under(const char *name, const char *top_level)
{
    const char *dot = strrchr(name, '.');

    return strcmp(dot ? dot + 1 : name, top_level) == 0;
}

/* Appends the data of the question's one record, if it has one. */
static ns_rcode resolve(const struct question *question, struct buffer *record)
{
    bool local = is_under(question->name, "localhost"); /* RFC 6761, section 6.3 */

    if (question->class != ns_c_in)
        return ns_r_refused;
    if (!question->is_host_name || is_under(question->name, "arpa"))
        return ns_r_nxdomain;
    if (question->type == ns_t_a && *question->name) {
        uint32_t address = htonl(local ? INADDR_LOOPBACK : synthetic_address_of(question->name));

        buffer_append(record, &address, sizeof(address));
    } else if (question->type == ns_t_aaaa && local) {
        buffer_append(record, &in6addr_loopback, sizeof(in6addr_loopback));
    }
    return ns_r_noerror;
}

void stub_answer(struct bytes query, struct buffer *reply)
{
    AUTO_BUFFER struct buffer record = {0};
    struct question question = {0};
    ns_rcode code;

    if (query.size < NS_HFIXEDSZ || word_at(query.data + AT_FLAGS) & FLAG_REPLY)
        return;

    unsigned flags = word_at(query.data + AT_FLAGS) & (FLAG_OPCODE | FLAG_RECURSION_DESIRED);
    if (flags & FLAG_OPCODE)
        code = ns_r_notimpl;
    else if (word_at(query.data + AT_QUESTION_COUNT) != 1 || !parse_question(query, &question))
        code = ns_r_formerr;
    else
        code = resolve(&question, &record);

    put_word(reply, word_at(query.data));
    put_word(reply, flags | FLAG_REPLY | FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | code);
    put_word(reply, question.encoded.size > 0);
    put_word(reply, record.size > 0);
    put_word(reply, 0); /* authorities */
    put_word(reply, 0); /* additional records */
    buffer_append(reply, question.encoded.data, question.encoded.size);
    if (record.size == 0)
        return;
    put_word(reply, POINTER_TO_QUESTION);
    put_word(reply, question.type);
    put_word(reply, ns_c_in);
    put_word(reply, 0); /* the upper half of the time to live */
    put_word(reply, TTL_S);
    put_word(reply, (unsigned)record.size);
    buffer_append(reply, record.data, record.size);
}

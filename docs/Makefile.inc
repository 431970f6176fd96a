dist_doc_DATA += %D%/json.md
dist_doc_DATA += %D%/protocol.md
dist_doc_DATA += %D%/stream-memory.md

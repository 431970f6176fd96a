dist_doc_DATA += %D%/json.md

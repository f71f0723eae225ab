package web

import (
	"fmt"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file describes the routes for a batch's files.

func listOf(description string, item object) object {
	return object{"type": "array", "description": description, "items": item}
}

func objectOf(properties object) object { return object{"type": "object", "properties": properties} }

// previewSchema describes [preview].
func previewSchema() object {
	text := object{"type": "string"}
	schema := objectOf(object{
		"ready":     described("boolean", "The file can be run as it is."),
		"row_count": described("integer", "If it is ready: how many items the batch would have, invalid ones too."),
		"digest":    described("string", "If it is ready: a hash of those items."),
		"sheets":    listOf("A workbook's sheets.", text),
		"columns":   listOf("The columns but for custom_id, as far as the file could be read.", text),
		"notices":   listOf("What a person should know about how the file was read.", text),
		"prompts": listOf("The first few prompts.", objectOf(object{
			"custom_id": described("string", "The item's ID."),
			"input":     described("string", "Its prompt."),
			"cut":       described("boolean", "This is only the start of the prompt."),
		})),
		"mistakes": listOf("The first few mistakes.", objectOf(object{
			"sheet":   described("string", "The sheet that it is in, if any."),
			"line":    described("integer", "Its line, or its row in the sheet. 0 if it is not in one place."),
			"message": described("string", "What is wrong."),
			"field":   described("string", "The form's field that may mend it, if any."),
		})),
		"file_row_count": described("integer", "If it is ready: how many rows the file has, whatever the limit."),
		"mistake_count":  described("integer", "How many mistakes there are in all."),
		"skippable":      described("boolean", "With skip_invalid, the other rows would run."),
	})
	schema["description"] = "With dry_run: what the form would start. Empty lists are left out."
	schema["required"] = []string{"ready"}
	return schema
}

// batchFormOperation describes [batchFiles.serveForm].
func (d *describer) batchFormOperation() object {
	run := new(runnelv1.CreateRunRequest).ProtoReflect().Descriptor().Fields()
	spec := new(runnelv1.BatchSpec).ProtoReflect().Descriptor().Fields()
	file := described("string", fmt.Sprintf("CSV, an Excel workbook or JSON Lines, up to %d MiB.", maxFileBytes>>20))
	file["format"] = "binary"
	form := objectOf(object{
		"file":              file,
		"template":          described("string", "The prompt, with {{column}} for cells. By default, {{input}}."),
		"var_column":        listOf("Columns that are also variables of the agent.", object{"type": "string"}),
		"sheet":             described("string", "A workbook's sheet. By default, the only one with the columns."),
		"encoding":          described("string", "A text file's encoding, such as windows-1252. By default, UTF-8."),
		"skip_invalid":      described("boolean", "Reports rows with mistakes as failed, and runs the rest."),
		"limit":             described("integer", "Runs only so many rows from the top."),
		"dry_run":           described("boolean", "Only checks the file, and answers with a preview."),
		"budget_tokens":     described("integer", "The most tokens that all items may spend."),
		"budget_usd":        described("number", "The most US dollars that all items may spend."),
		"wait_for_approval": described("boolean", "Lets items wait for approvals, which are otherwise denied."),
		"model":             described("string", d.comments.of(run.ByName("model"))),
		"user_id":           described("string", d.comments.of(run.ByName("user"))),
		"request_id":        described("string", d.comments.of(spec.ByName("request_id"))),
	})
	form["required"] = []string{"file"}
	batch := d.message(new(runnelv1.Batch).ProtoReflect().Descriptor())
	return object{
		"operationId": "SubmitBatchForm",
		"tags":        []string{"BatchService"},
		"description": "Starts a batch from a file, once every row has been checked.",
		"parameters":  []object{d.parameter(run.ByName("agent"), "path")},
		"requestBody": object{"required": true, "content": object{"multipart/form-data": object{"schema": form}}},
		"responses": object{
			"200": object{
				"description": "The batch, or with dry_run a preview.",
				"content":     jsonOf(object{"anyOf": []object{batch, previewSchema()}}),
			},
			"default": errorRef,
		},
	}
}

// downloadOperation describes [batchFiles.serveDownload].
func (d *describer) downloadOperation() object {
	id := new(runnelv1.GetBatchRequest).ProtoReflect().Descriptor().Fields().ByName("batch_id")
	format := object{
		"name": "format", "in": "query", "description": "The kind of file.",
		"schema": object{"type": "string", "enum": batchfile.ResultFormats, "default": batchfile.JSONL},
	}
	files := object{}
	for _, f := range batchfile.ResultFormats {
		files[f.ContentType()] = object{"schema": object{"type": "string", "format": "binary"}}
	}
	return object{
		"operationId": "DownloadBatchResults",
		"tags":        []string{"BatchService"},
		"description": "Returns a file with every item as it is now. A failure halfway breaks the connection.",
		"parameters":  []object{d.parameter(id, "path"), format},
		"responses":   object{"200": object{"description": "The file.", "content": files}, "default": errorRef},
	}
}

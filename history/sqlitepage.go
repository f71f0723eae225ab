package history

import (
	"bytes"
	"encoding/binary"
)

// This file knows the layout of SQLite's pages, from https://sqlite.org/fileformat2.html. That format is stable.

// page is the bytes of one page of the database.
type page []byte

// hasKnownLayout reports whether a database's first page describes the layout that this file assumes. It is another if
// someone has rebuilt the database from a dump.
func (p page) hasKnownLayout() bool {
	const reservedBytesAt, largestRootAt = 20, 52
	if len(p) != pageSize {
		return false
	}
	hasPointerMaps := !isZero(p[largestRootAt : largestRootAt+4])
	return hasPointerMaps && p[reservedBytesAt] == 0
}

const mapEntrySize = 5

// pointerMapOf returns the number of the pointer map that has a page's type. The first page and the maps have none.
// SQLite puts a map elsewhere only if it would be the page at 1 GiB, which with this page size it is not.
func pointerMapOf(number int64) (mapNumber int64, ok bool) {
	const firstMap, mapInterval = 2, pageSize/mapEntrySize + 1
	distance := (number - firstMap) % mapInterval
	return number - distance, distance > 0
}

// listsNode reports whether a pointer map says that the page at some distance after it is a node of a table or an
// index. Other pages can look like nodes.
func (p page) listsNode(distance int64) bool {
	const rootType, nodeType = 1, 5
	if len(p) != pageSize {
		return false
	}
	pageType := p[(distance-1)*mapEntrySize]
	return pageType == rootType || pageType == nodeType
}

// gap returns the unallocated space of a node, between its list of cells and the cells. It returns nil if the page is
// not like a sound node.
func (p page) gap() []byte {
	const indexBranch, tableBranch, indexLeaf, tableLeaf = 2, 5, 10, 13
	const firstFreeBlockAt, cellCountAt, cellsStartAt = 1, 3, 5
	if len(p) != pageSize {
		return nil
	}
	var headerSize int
	switch p[0] {
	case indexBranch, tableBranch:
		headerSize = 12
	case indexLeaf, tableLeaf:
		headerSize = 8
	default:
		return nil
	}
	start := headerSize + 2*p.numberAt(cellCountAt)
	end := p.numberAt(cellsStartAt)
	if start > end || end > pageSize {
		return nil
	}
	if freeBlock := p.numberAt(firstFreeBlockAt); freeBlock != 0 && freeBlock < end {
		return nil
	}
	for pointer := headerSize; pointer < start; pointer += 2 {
		if p.numberAt(pointer) < end {
			return nil
		}
	}
	return p[start:end]
}

func (p page) numberAt(offset int) int { return int(binary.BigEndian.Uint16(p[offset:])) }

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

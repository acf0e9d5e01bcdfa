-- The list of schedules says which kinds of hole each has, without reading every hole.
CREATE INDEX entries_hole_states ON entries (schedule_id, state) WHERE status = 'hole';
